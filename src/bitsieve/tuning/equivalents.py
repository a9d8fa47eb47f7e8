"""The nearest settings in faiss, pgvector and Qdrant, for people who keep their database."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from bitsieve.tuning.trial import Run

Match = Literal["same", "close", "none"]
_HNSW_DIMS = {"vector": 2000, "halfvec": 4000, "bit": 64000}  # the widest that pgvector indexes


@dataclass(frozen=True)
class Equivalent:
    system: str
    match: Match  # with "none", `code` is the nearest in size, and what was measured says little about it
    note: str
    code: str


@dataclass(frozen=True)
class _Setting:
    run: Run
    dim: int
    metric: str
    k: int

    @property
    def dims(self) -> int:
        return self.run.plan.dims or self.dim

    @property
    def bits(self) -> float:
        """For each dimension that the code uses."""
        plan = self.run.plan
        fixed = {"float32": 32, "float16": 16, "int8": 8, "binary": 1, "rabitq": plan.bits or 1}
        return fixed.get(plan.encoding, 8 * (plan.code_bytes or self.run.code_bytes) / self.dims)


def equivalents(run: Run, dim: int, metric: str, k: int) -> list[Equivalent]:
    setting = _Setting(run, dim, metric, k)
    return [_faiss(setting), _pgvector(setting), _qdrant(setting)]


def _faiss_code(setting: _Setting) -> tuple[Match, str, str]:
    plan, dims = setting.run.plan, setting.dims
    rotation = "RR," if plan.rotate else ""
    match plan.encoding:
        case "float32":
            return "same", "Flat", "Uncompressed rows."
        case "float16":
            return "same", "SQfp16", "Half-precision rows."
        case "int8":
            return "close", f"{rotation}SQ8", "faiss fits its own range to each dimension."
        case "binary" if plan.rotate == "learned":
            return "close", "ITQ,LSH", "faiss learns its own rotation."
        case "binary" if plan.center or plan.rotate:
            factory = f"LSH{'r' if plan.rotate else ''}{'t' if plan.center else ''}"
            return "close", factory, "faiss centres on medians and draws its own rotation."
        case "binary":
            return "same", "LSH", "Without options, LSH is sign bits compared by Hamming distance."
        case "rabitq":
            factory = f"{rotation}RaBitQ{plan.bits if plan.bits and plan.bits > 1 else ''}"
            return "close", factory, "The same method, with a random rotation and factors of faiss's own."
    bits = (plan.bits or 8) if plan.encoding == "pq" else 8
    wanted = max(round(setting.bits * dims / bits), 1)
    parts = max(count for count in range(1, wanted + 1) if dims % count == 0)  # faiss needs equal parts
    if plan.encoding != "pq":
        note = f"faiss has no {plan.encoding} code. Product quantization is the nearest in size."
        return "none", f"RR,PQ{parts}x8np", note
    rotation = f"OPQ{parts}," if plan.rotate == "learned" else rotation
    return "close", f"{rotation}PQ{parts}x{bits}np", "faiss trains its own codebooks."


def _faiss(setting: _Setting) -> Equivalent:
    match, factory, note = _faiss_code(setting)
    dim, dims, shortlist = setting.dim, setting.dims, setting.run.shortlist
    # Between unit vectors, distance ranks as cosine does, and it forgives a quantizer's errors in length.
    metric = "faiss.METRIC_INNER_PRODUCT" if setting.metric == "dot" else "faiss.METRIC_L2"
    hamming_for_dot = "LSH" in factory and setting.metric == "dot"
    lines = ["import faiss", ""]
    if setting.metric == "cosine":
        lines += ["faiss.normalize_L2(vectors)", "faiss.normalize_L2(queries)"]
        factory = f"L2norm,{factory}" if dims < dim else factory
    lines.append(
        f'index = faiss.index_factory({dims}, "{factory}"{"" if hamming_for_dot else f", {metric}"})'
    )
    if dims < dim:
        lines.append(f"prefix = faiss.RemapDimensionsTransform({dim}, {dims}, False)")
        lines.append("index = faiss.IndexPreTransform(prefix, index)")
    if shortlist:
        lines += [f"index.metric_type = {metric}  # for rescoring"] if hamming_for_dot else []
        lines += ["index = faiss.IndexRefineFlat(index)", f"index.k_factor = {shortlist / setting.k:g}"]
        note += " IndexRefineFlat holds the originals in RAM."
    lines += [
        "index.train(vectors)",
        "index.add(vectors)",
        f"scores, rows = index.search(queries, {setting.k})",
    ]
    return Equivalent("faiss", match, note, "\n".join(lines))


def _pgvector(setting: _Setting) -> Equivalent:
    plan, dims, shortlist = setting.run.plan, setting.dims, setting.run.shortlist
    kind = "bit" if setting.bits < 4 else "vector" if setting.bits == 32 else "halfvec"
    match: Match = "same"
    note = {"bit": "Sign bits.", "halfvec": "Half-precision rows.", "vector": "Uncompressed rows."}[kind]
    if plan.encoding not in ("float32", "float16", "binary"):
        match, note = "none", f"pgvector has no {plan.encoding} code. The nearest is the {kind} type."
    elif kind == "bit" and (plan.center or plan.rotate):
        match, note = "close", "pgvector neither centres nor rotates, so its sign bits may keep less."

    name, operator = {"cosine": ("cosine", "<=>"), "dot": ("ip", "<#>"), "l2": ("l2", "<->")}[setting.metric]
    operators, coarse = ("bit_hamming_ops", "<~>") if kind == "bit" else (f"{kind}_{name}_ops", operator)

    def code(vector: str) -> str:
        vector = f"subvector({vector}, 1, {dims})" if dims < setting.dim else vector
        return f"{f'binary_quantize({vector})' if kind == 'bit' else vector}::{kind}({dims})"

    lines = []
    if dims <= _HNSW_DIMS[kind]:
        lines.append(f"CREATE INDEX ON items USING hnsw\n  (({code('embedding')}) {operators});")
        lines.append(f"SET hnsw.ef_search = {min(max(shortlist, setting.k, 40), 1000)};")
        if max(shortlist, setting.k) > 1000:
            lines.append("SET hnsw.iterative_scan = relaxed_order;")
        note += " Its HNSW graph adds memory and misses of its own."
    else:
        note += f" It indexes at most {_HNSW_DIMS[kind]:,} dimensions of this type, so this scans the table."
    order = f"ORDER BY {code('embedding')}\n    {coarse} {code('$1::vector')}"
    if shortlist:
        lines.append(f"SELECT id FROM (\n  SELECT id, embedding FROM items\n  {order}\n  LIMIT {shortlist}")
        lines.append(f") AS shortlist ORDER BY embedding {operator} $1::vector LIMIT {setting.k};")
    else:
        lines.append(f"SELECT id FROM items\n  {order}\n  LIMIT {setting.k};")
    return Equivalent("pgvector", match, note, "\n".join(lines))


def _qdrant_code(setting: _Setting) -> tuple[Match, dict[str, Any], str]:
    plan = setting.run.plan

    def quantized(method: str, **options: str) -> dict[str, Any]:
        return {"on_disk": True, "quantization_config": {method: {**options, "always_ram": True}}}

    match plan.encoding:
        case "float32":
            return "same", {}, "Uncompressed rows."
        case "float16":
            return "same", {"datatype": "float16"}, "This datatype replaces the originals."
        case "int8":
            return "close", quantized("scalar", type="int8"), "Qdrant fits its own range."
        case "binary" if plan.center or plan.rotate:
            return "close", quantized("binary"), "Its sign bits have no option to centre or rotate."
        case "binary":
            return "same", quantized("binary"), "Sign bits."
        case "pq":
            ratio = min((4, 8, 16, 32, 64), key=lambda ratio: abs(32 / ratio - setting.bits))
            return "close", quantized("product", compression=f"x{ratio}"), "8-bit codebooks, not rotated."
    turbo = quantized("turbo", bits=f"bits{min((1, 2, 4, 8), key=lambda bits: abs(bits - setting.bits))}")
    if plan.encoding == "rabitq":
        return "close", turbo, "TurboQuant also rotates and then rounds each dimension."
    return "none", turbo, f"Qdrant has no {plan.encoding} code. TurboQuant is the nearest."


def _qdrant(setting: _Setting) -> Equivalent:
    match, options, note = _qdrant_code(setting)
    shortlist, k = setting.run.shortlist, setting.k
    distance = {"cosine": "Cosine", "dot": "Dot", "l2": "Euclid"}[setting.metric]
    vectors: dict[str, Any] = {"size": setting.dims, "distance": distance, **options}
    query: dict[str, Any] = {"query": "QUERY", "limit": k}
    two_vectors = shortlist and setting.dims < setting.dim
    if "quantization_config" in options:
        rescoring = {"rescore": True, "oversampling": shortlist / k}
        query["params"] = {"quantization": rescoring if shortlist and not two_vectors else {"rescore": False}}
    if setting.dims < setting.dim:
        query["query"] = "PREFIX"
        note += f" Cut the prefix of {setting.dims} dimensions yourself, from rows and from queries."
    if two_vectors:
        full = {"size": setting.dim, "distance": distance, "on_disk": True, "hnsw_config": {"m": 0}}
        vectors = {"prefix": vectors, "full": full}
        prefetch = query | {"using": "prefix", "limit": shortlist}
        query = {"prefetch": prefetch, "query": "QUERY", "using": "full", "limit": k}
    code = (
        f"PUT /collections/items\n{_compact({'vectors': vectors})}\n\n"
        f"POST /collections/items/points/query\n{_compact(query)}"
    )
    return Equivalent("Qdrant", match, f"{note} Its HNSW graph adds memory and misses of its own.", code)


def _compact(value: Any, indent: str = "") -> str:
    """JSON that breaks only the objects too long for a line."""
    if len(line := json.dumps(value)) <= 70 or not isinstance(value, dict):
        return line
    members = [f'{indent}  "{name}": {_compact(member, indent + "  ")}' for name, member in value.items()]
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
