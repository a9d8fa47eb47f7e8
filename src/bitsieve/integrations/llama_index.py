"""A LlamaIndex vector store."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from bitsieve.errors import InputError
from bitsieve.extras import require
from bitsieve.index.index import Index, Where
from bitsieve.index.opening import PathLike
from bitsieve.integrations.documents import Documents, Record, all_of
from bitsieve.threads import spans

require("llama_index.core", "llama-index")

from llama_index.core.bridge.pydantic import PrivateAttr  # noqa: E402
from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings  # noqa: E402
from llama_index.core.schema import BaseNode, TextNode  # noqa: E402
from llama_index.core.vector_stores import types, utils  # noqa: E402
from pydantic_core import from_json  # noqa: E402

# Beside a node's own metadata, which stays as it is so that filters can reach it.
_TEXT, _CONTENT, _TYPE, _SOURCE = "_text", "_node_content", "_node_type", "_ref_doc_id"
_SOURCE_KEYS = ("doc_id", "document_id", "ref_doc_id")  # the source's id, in LlamaIndex's other stores
_LISTED_TYPES = ["IndexNode", "ImageNode"]  # an index lists only these when its store keeps the text

_OPERATORS = {
    "==": "$eq", "!=": "$ne", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte",
    "in": "$in", "nin": "$nin", "any": "$in", "contains": "$eq",
}  # fmt: skip
_MMR_CANDIDATES = 4  # for each result, as in LlamaIndex's other stores
_SCAN_ROWS = 4096


class BitsieveVectorStore(types.BasePydanticVectorStore):
    """Opens the index at `path`, or makes it with the first nodes. Every write is durable at once.

    `options` are `metric`, `model`, `plan` and `threads`, as for `bitsieve.create`, and `text_key`.
    """

    stores_text: bool = True
    path: str
    options: dict[str, Any]
    _rows: Documents = PrivateAttr()

    def __init__(self, path: PathLike, **options: Any) -> None:
        options = {name: value for name, value in options.items() if name not in type(self).model_fields} | (
            options.get("options", {})  # from `to_dict`
        )
        super().__init__(path=os.fspath(path), options=options)  # type: ignore[call-arg]
        self._rows = Documents(path, _TEXT, **options)

    @classmethod
    def class_name(cls) -> str:
        return "BitsieveVectorStore"

    @property
    def client(self) -> Index | None:
        """None until the first nodes are added."""
        return self._rows.index

    def add(self, nodes: Sequence[BaseNode], **_: Any) -> list[str]:
        ids = [node.node_id for node in nodes]
        self._rows.upsert([node.get_embedding() for node in nodes], ids, list(map(self._record, nodes)))
        return ids

    def delete(self, ref_doc_id: str, **_: Any) -> None:
        self._rows.delete(None, {_SOURCE: str(ref_doc_id)})  # None would match all that have no source

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: types.MetadataFilters | None = None, **_: Any
    ) -> None:
        self._rows.delete(node_ids, self._where(filters))

    def clear(self) -> None:
        if self.client is not None:
            self.client.delete(self.client.ids())

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: types.MetadataFilters | None = None
    ) -> list[BaseNode]:
        rows = self._rows
        return [_node(rows, id, record) for id, record in rows.fetch(node_ids, self._where(filters))]

    def query(self, query: types.VectorStoreQuery, **options: Any) -> types.VectorStoreQueryResult:
        """`options`, a retriever's `vector_store_kwargs`, are `recall`, `shortlist` or `probes`."""
        rows, k, diverse = self._rows, query.similarity_top_k, query.mode == types.VectorStoreQueryMode.MMR
        if not diverse and query.mode != types.VectorStoreQueryMode.DEFAULT:
            raise InputError(f"the query mode must be default or mmr, not {query.mode!s}")
        if query.query_embedding is None:
            raise InputError("the query has no embedding")
        threshold = options.pop("mmr_threshold", query.mmr_threshold)
        where = all_of(
            self._where(query.filters),
            self._among(query.node_ids),
            {_SOURCE: {"$in": query.doc_ids}} if query.doc_ids else None,
        )
        hits = rows.search(
            query.query_embedding, k * _MMR_CANDIDATES if diverse else k, where, diverse, options
        )
        ids, scores, records = list(map(str, hits.ids.tolist())), hits.scores.tolist(), hits.metadata or []
        if diverse:
            scores, chosen = get_top_k_mmr_embeddings(
                query.query_embedding,
                np.asarray(hits.vectors).tolist(),
                similarity_top_k=k,
                mmr_threshold=threshold,
            )
            ids, records = [ids[at] for at in chosen], [records[at] for at in chosen]
        return types.VectorStoreQueryResult([_node(rows, *row) for row in zip(ids, records)], scores, ids)

    def _among(self, node_ids: list[str] | None) -> Where | None:
        """`as_retriever` means all nodes, but passes only those that its index lists."""
        if not node_ids or self.client is None:
            return None
        named = {"$id": self._rows.stored_ids(node_ids)}
        unlisted = {_TYPE: {"$nin": _LISTED_TYPES}}
        only_listed = len(self.client.ids(named)) and not len(self.client.ids({**named, **unlisted}))
        return {"$or": [named, unlisted]} if only_listed else named

    def _record(self, node: BaseNode) -> Record:
        if reserved := node.metadata.keys() & {_CONTENT, _TYPE, _SOURCE}:
            raise InputError(f"the metadata key {min(reserved)!r} is used by the store; rename it")
        if type(node) is TextNode:  # without its defaults, which every hit would have to parse
            content = node.model_dump_json(exclude={"text", "embedding"}, exclude_defaults=True)
        else:
            content = utils.node_to_metadata_dict(node)[_CONTENT]
        fields = {_CONTENT: content, _TYPE: node.class_name(), _SOURCE: node.ref_doc_id}
        metadata = node.model_dump(mode="json", include={"metadata"})["metadata"]
        return self._rows.with_text(metadata | fields, node.get_content())

    def _where(self, filters: types.MetadataFilters | None) -> Where | None:
        if filters is None:
            return None
        parts = [
            self._where(part) if isinstance(part, types.MetadataFilters) else self._condition(part)
            for part in filters.filters
        ]
        if not any(parts):
            return None
        tests = [part or {} for part in parts]
        if filters.condition == types.FilterCondition.NOT:
            return {"$not": {"$or": tests}}
        return {"$or" if filters.condition == types.FilterCondition.OR else "$and": tests}

    def _condition(self, condition: types.MetadataFilter) -> Where:
        test = self._test(condition)
        if condition.key not in _SOURCE_KEYS:
            return test
        own = {condition.key: {"$exists": True}}
        source = self._test(condition.model_copy(update={"key": _SOURCE}))
        return {"$or": [{"$and": [own, test]}, {"$and": [{"$not": own}, source]}]}

    def _test(self, condition: types.MetadataFilter) -> Where:
        key, operator, value = condition.key, condition.operator.value, condition.value
        several = value if isinstance(value, list) else [value]
        if operator == "all":
            return {"$and": [{key: {"$exists": True}}, *({key: item} for item in several)]}
        if name := _OPERATORS.get(operator):
            return {key: {name: several if name in ("$in", "$nin") else value}}
        return {"$id": self._rows.stored_ids(self._scan(condition))}

    def _scan(self, condition: types.MetadataFilter) -> list[str]:
        """Substrings and emptiness are not indexed, so LlamaIndex's own test reads every row."""
        ids = [] if self.client is None else self.client.ids().tolist()
        matches: list[str] = []
        for span in spans(len(ids), _SCAN_ROWS):
            records = dict(self._rows.fetch(ids[span]))
            if condition.operator != types.FilterOperator.IS_EMPTY:
                records = {id: row for id, row in records.items() if isinstance(row.get(condition.key), str)}
            test = utils.build_metadata_filter_fn(
                records.__getitem__, types.MetadataFilters(filters=[condition])
            )
            matches += filter(test, records)
        return matches


def _node(rows: Documents, id: str, record: Record) -> BaseNode:
    text = rows.take_text(record)
    if _CONTENT not in record:  # a row that LlamaIndex did not write
        return TextNode(id_=id, text=text, metadata=record)
    if record[_TYPE] != "TextNode":
        return utils.metadata_dict_to_node(record)
    fields = from_json(record[_CONTENT])  # `model_validate_json` would go through `__init__` as well
    fields["text"] = text
    return TextNode(**fields)
