"""Through LlamaIndex's index and retriever, against its own in-memory store."""

import zlib

import numpy as np
import pytest

pytest.importorskip("llama_index.core")

from llama_index.core import Document, MockEmbedding, StorageContext, VectorStoreIndex
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

import bitsieve
from bitsieve.integrations.llama_index import BitsieveVectorStore


class Hashed(MockEmbedding):
    def _get_text_embedding(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(self.embed_dim).tolist()

    _get_query_embedding = _get_text_embedding


EMBEDDING = Hashed(embed_dim=12)


def nodes():
    def metadata(n):
        fields = {"n": n, "name": ["Red fox", "red hen", ""][n % 3], "tags": ["a", "b", "c"][: n % 4]}
        return fields | ({"rare": n} if n % 5 == 0 else {})

    return [TextNode(id_=f"node {n}", text=f"text {n}", metadata=metadata(n)) for n in range(40)]


def storage(path):
    return StorageContext.from_defaults(vector_store=BitsieveVectorStore(path))


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama")
    VectorStoreIndex(nodes(), storage_context=storage(path), embed_model=EMBEDDING)
    reopened = VectorStoreIndex.from_vector_store(BitsieveVectorStore(path), embed_model=EMBEDDING)
    return reopened, VectorStoreIndex(nodes(), embed_model=EMBEDDING)


def filters(*conditions, condition="and"):
    parts = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in conditions]
    return MetadataFilters(filters=parts, condition=condition)


def assert_same(indexes, **options):
    ours, theirs = (index.as_retriever(**options).retrieve("question") for index in indexes)
    assert [hit.node for hit in ours] == [hit.node for hit in theirs] != []
    np.testing.assert_allclose([hit.score for hit in ours], [hit.score for hit in theirs], atol=1e-5)


@pytest.mark.parametrize(
    "condition",
    [
        *(("rare", operator, 10) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        *(("rare", operator, [5, 10]) for operator in ("in", "nin")),
        *(("tags", operator, ["b", "c"]) for operator in ("any", "all")),
        *(("name", operator, "red") for operator in ("text_match", "text_match_insensitive")),
        *((key, "is_empty", None) for key in ("rare", "name", "tags")),
        ("tags", "contains", "c"),
    ],
    ids=str,
)
def test_each_operator(indexes, condition):
    assert_same(indexes, similarity_top_k=40, filters=filters(condition))


@pytest.mark.parametrize("condition", ["and", "or", "not"])
def test_each_way_to_combine(indexes, condition):
    assert_same(
        indexes, similarity_top_k=40, filters=filters(("n", "<", 20), ("rare", ">", 0), condition=condition)
    )


def test_nested_filters(indexes):
    either = filters(("n", "<", 2), ("n", ">", 37), condition="or")
    nested = MetadataFilters(filters=[either, MetadataFilter(key="n", operator="!=", value=0)])
    assert [node.metadata["n"] for node in indexes[0].vector_store.get_nodes(filters=nested)] == [1, 38, 39]


def test_mmr(indexes):
    diverse = {"vector_store_query_mode": "mmr", "vector_store_kwargs": {"mmr_threshold": 0.4}}
    assert_same(indexes, similarity_top_k=10, **diverse)


def test_other_modes_are_refused(indexes):
    with pytest.raises(bitsieve.InputError, match="mode"):
        indexes[0].as_retriever(vector_store_query_mode="hybrid").retrieve("question")


def test_documents_are_updated_and_deleted(tmp_path):
    documents = [Document(id_=name, text=f"about {name}", metadata={"doc_id": 7}) for name in "abc"]
    index = VectorStoreIndex.from_documents(documents, storage(tmp_path), embed_model=EMBEDDING)
    index.delete_ref_doc("a")
    index.update_ref_doc(Document(id_="b", text="changed", metadata={"doc_id": 7}))
    found = index.as_retriever(similarity_top_k=9, filters=filters(("doc_id", "==", 7))).retrieve("question")
    assert sorted((hit.node.ref_doc_id, hit.text) for hit in found) == [("b", "changed"), ("c", "about c")]
    limited = index.as_retriever(doc_ids=["c"]).retrieve("question")
    assert [hit.text for hit in limited] == ["about c"]


def test_nodes_by_id(tmp_path):
    store = BitsieveVectorStore(tmp_path, metric="dot")
    added = [TextNode(id_="a", text="x"), IndexNode(id_="b", text="y", index_id="other")]
    store.add([node.model_copy(update={"embedding": [1.0, 2.0]}) for node in added])
    copy = BitsieveVectorStore.from_dict(store.to_dict())
    store.delete_nodes([])
    assert copy.get_nodes(["b", "missing", "a"]) == added[::-1] and copy.options == {"metric": "dot"}
    store.delete_nodes(["a"])
    assert store.get_nodes() == added[1:]
    store.clear()
    assert store.get_nodes() == []


def test_an_index_node_does_not_hide_the_text_nodes(tmp_path):
    mixed = [*nodes()[:3], IndexNode(id_="link", text="a summary", index_id="elsewhere")]
    index = VectorStoreIndex(mixed, storage_context=storage(tmp_path), embed_model=EMBEDDING)
    assert len(index.as_retriever(similarity_top_k=9).retrieve("question")) == 4
    named = VectorIndexRetriever(index, similarity_top_k=9, node_ids=["node 1", "link"])
    assert {hit.id_ for hit in named.retrieve("question")} == {"node 1", "link"}


@pytest.mark.parametrize("key", ["doc_id", "document_id", "ref_doc_id"])
def test_filters_reach_the_source_document(tmp_path, key):
    documents = [Document(id_=name, text=f"about {name}") for name in "abc"]
    ours = VectorStoreIndex.from_documents(documents, storage(tmp_path), embed_model=EMBEDDING)
    theirs = VectorStoreIndex.from_documents(documents, embed_model=EMBEDDING)
    for operator in ("==", "!="):
        options = {"similarity_top_k": 9, "filters": filters((key, operator, "b"))}
        found = [[hit.text for hit in i.as_retriever(**options).retrieve("q")] for i in (ours, theirs)]
        assert found[0] == found[1] != []


def test_rows_that_were_built_from_vectors_keep_their_text_and_have_no_source(tmp_path):
    bitsieve.build(tmp_path, [[1.0, 2.0]], metadata=[{"body": "a", "note": "b"}])
    BitsieveVectorStore(tmp_path).delete(None)
    assert [node.text for node in BitsieveVectorStore(tmp_path).get_nodes()] == ["a"]
    assert [node.text for node in BitsieveVectorStore(tmp_path, text_key="note").get_nodes()] == ["b"]
