import numpy as np
import pytest
from support import DATA, brute_scores, brute_top, needs_data, real, recall

pytest.importorskip("langchain_tests")

from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

import bitsieve
from bitsieve import text
from bitsieve.integrations.langchain import BitsieveVectorStore

EMBEDDING = DeterministicFakeEmbedding(size=12)
DOCUMENTS = [
    Document(f"text {n}", id=str(n), metadata={"n": n, "text": "mine", "source": {"page": [n]}})
    for n in range(60)
]


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        return BitsieveVectorStore(tmp_path / "docs.idx", embedding=self.get_embeddings())


@pytest.fixture
def store(tmp_path):
    BitsieveVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path).close()
    return BitsieveVectorStore(tmp_path, EMBEDDING)


@pytest.mark.parametrize("kind", ["similarity", "mmr"])
def test_filtered_retrievers_match_langchains_own_store(store, kind):
    theirs = InMemoryVectorStore.from_documents(DOCUMENTS, EMBEDDING)
    found, expected = (
        side.as_retriever(search_type=kind, search_kwargs={"k": 6, "filter": where}).invoke("question")
        for side, where in ((store, {"n": {"$gte": 20}}), (theirs, lambda row: row.metadata["n"] >= 20))
    )
    assert found == expected and len(found) == 6


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_scores_are_the_metrics_and_relevance_is_between_0_and_1(tmp_path, metric):
    store = BitsieveVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=tmp_path, metric=metric)
    rows = EMBEDDING.embed_documents([document.page_content for document in DOCUMENTS])
    scores = [score for _, score in store.similarity_search_with_score("text 3", 60)]
    np.testing.assert_allclose(scores, np.sort(brute_scores(rows[3], rows, metric)[0])[::-1], atol=1e-4)
    relevance = [score for _, score in store.similarity_search_with_relevance_scores("text 3", 60)]
    assert relevance == sorted(relevance, reverse=True)
    assert relevance[0] == pytest.approx(1, abs=1e-4) and 0 <= relevance[-1] < 0.1


def test_delete_removes_only_what_is_named(store):
    for arguments in ({}, {"filter": {}}, {"ids": ["1"], "where": {"n": 2}}):
        with pytest.raises(bitsieve.InputError):
            store.delete(**arguments)
    store.delete([])
    store.delete(["1", "59"], filter={"n": {"$lt": 10}})
    store.delete(filter={"n": 2})
    assert store.get_by_ids(["59", "2", "1", "0"]) == [DOCUMENTS[59], DOCUMENTS[0]] and len(store.index) == 58


def test_mistakes_are_refused(store):
    with pytest.raises(bitsieve.InputError, match="unknown search option 'where'"):
        store.similarity_search("a", where={"n": 1})
    with pytest.raises(bitsieve.InputError, match="keeps the text"):
        store.add_texts(["a"], [{"page_content": "b"}])
    with pytest.raises(bitsieve.InputError, match="metric"):
        BitsieveVectorStore(store.index.path, EMBEDDING, metric="l2")


def test_a_store_sees_an_index_that_was_built_from_text_later(tmp_path):
    store = BitsieveVectorStore(tmp_path / "i", EMBEDDING)
    text.build(tmp_path / "i", [{"body": "a", "n": 1}, {"body": "b"}], embed=EMBEDDING.embed_documents)
    assert store.similarity_search("a", 1) == [Document("a", id="0", metadata={"n": 1})]
    assert store.get_by_ids(["1", "x"]) == [Document("b", id="1")]


@needs_data
def test_recall_on_real_embeddings(tmp_path):
    rows, queries = real("squad")
    ids = (DATA / "squad" / "ids.txt").read_text().split()
    bitsieve.build(tmp_path / "i", rows, ids=ids)
    store = BitsieveVectorStore(tmp_path / "i", EMBEDDING)
    found = [[row.id for row in store.similarity_search_by_vector(q, 10)] for q in queries[:200].tolist()]
    assert recall(np.array(found), np.array(ids)[brute_top(queries[:200], rows)]) >= 0.94
