"""Scoring rankings against judgments."""

from bitsieve.relevance.evaluation import evaluate, mean_ndcg

__all__ = ["evaluate", "mean_ndcg"]
