"""What Python hands to the kernels. docs/format.md describes the bytes behind the pointers."""

from bitsieve.simd.memory import F32S, I8S, I32S, I64S, U8, U32, Float, Int, Struct

BLOCK_ROWS = 16
LINE_BYTES = 64
NO_ROW = 0xFFFFFFFF

METRICS = ("cosine", "dot", "l2")
COSINE, DOT, L2 = range(3)

# How a block of codes is scored.
SCANS = ("nibbles", "bytes", "hamming", "int8", "float16", "float32")
NIBBLES, BYTES, HAMMING, INT8, FLOAT16, FLOAT32 = range(6)

# What follows a row's code: nothing, a float32 scale, scale and offset as bfloat16, or both as float32.
NO_FACTORS, SCALE, SHORT_FACTORS, LONG_FACTORS = range(4)
FACTOR_BYTES = (0, 4, 4, 8)

# Stages of `search`, as bits.
SHORTLIST, RANK = 1, 2
# What a search reports for each query.
SETTLED, UNSETTLED, TOO_FEW, BAD_QUERY, DAMAGED_ROW = range(5)

MAX_SQUARED_LENGTH = 1e30
MIN_SQUARED_LENGTH = 1e-30


class Frame(Struct):
    """The stored transforms. `dim` values come in, `dims` are kept, and `width` come out."""

    FIELDS = {
        "metric": Int,
        "dim": Int,
        "dims": Int,
        "width": Int,
        "radius": Float,  # the typical length of a row
        "mean": F32S,
        "rounds": Int,
        "signs": F32S,  # (rounds, width)
        "order": I32S,  # (width,), the shuffle between rounds
        "matrix": F32S,  # (width, width), or absent
    }


class Projection(Struct):
    """An int8 matrix, laid out like codes but with 32 of its rows to a block."""

    FIELDS = {
        "components": Int,
        "width": Int,
        "stride": Int,  # the width, rounded up to 64
        "blocks": U8,
        "scales": F32S,
    }


class Code(Struct):
    """One encoding's block layout, and how a query becomes its tables."""

    FIELDS = {
        "scan": Int,
        "width": Int,
        "lines": Int,  # of code, in each bit plane
        "planes": Int,
        "factors": Int,
        "scale": Float,  # for rows that store none
        "offset": Float,
        "block_bytes": Int,
        "table_bytes": Int,
        "tables": Int,
        "entries": Int,  # in each table
        "span": Int,  # query values behind each table
        "starts": I32S,  # the first of them
        "book": F32S,  # (tables, span, entries)
        "book_stride": Int,  # zero when every table has the same book
        "projection": Projection.TYPE,  # if present, tables are made from the query's projection
    }


class Router(Struct):
    """List centroids as int8, with sign codes to find the best ones quickly."""

    FIELDS = {
        "lists": Int,
        "code": Code.TYPE,
        "blocks": U8,
        "sign_scales": F32S,
        "centroids": I8S,
        "stride": Int,
        "scales": F32S,
        "lifts": F32S,  # added to <query, centroid> to score a list
    }


class Part(Struct):
    """Blocks of codes, list by list. A slot is a row's place in them."""

    FIELDS = {
        "blocks": U8,
        "rows": U32,  # the row in each slot; absent when they are the same number
        "count": Int,  # of rows, when `rows` is absent
        "firsts": I64S,  # each list's first block
        "ends": I64S,
        "first_slot": Int,  # slots are numbered across parts
    }


class Run(Struct):
    """Consecutive stored rows."""

    FIELDS = {
        "first": Int,
        "end": Int,
        "records": U8,
        "descriptor": Int,  # of the records' file, or -1
        "record_bytes": Int,
        "item_bytes": Int,  # 4, 2 or 1 for float32, float16 or int8
        "ids": I64S,  # integer ids or text offsets; absent when ids count up from first_id
        "first_id": Int,
        "text": U8,
        "text_bytes": Int,
    }


class Job(Struct):
    """One snapshot and one set of search settings."""

    FIELDS = {
        "frame": Frame.TYPE,
        "code": Code.TYPE,  # absent for exact search
        "router": Router.TYPE,  # absent for a full scan
        "residual": Int,  # whether codes are relative to their list's centroid
        "copy_rows": Int,  # read rows from their file, so that none becomes resident
        "unbiased": Int,
        "parts": Part.TYPE,
        "part_count": Int,
        "code_bytes": Int,  # of all parts
        "runs": Run.TYPE,
        "rows": Int,
        "allowed": U8,  # a bit for each row, or absent
        "list_matches": U8,  # (lists, 2) under a filter: 0 unknown, 1 no row passes, 2 some do
        "listed": U32,  # the rows of an exact search; absent means all
        "listed_count": Int,
        "integer_ids": Int,  # whether to report ids rather than rows
        "k": Int,
        "decisive": Int,  # rescoring stops once this many of the best are sure
        "shortlist": Int,
        "keep": Int,  # candidates, some of which may be a row's second copy
        "rescore": Int,
        "confidence": Float,  # stop rescoring when the next row is this many errors behind
        "first_probes": Int,
        "probes": Int,  # lists routed at first
        "reach": Float,  # stop probing at the list whose cost exceeds this
        "least_affinity": Float,  # a query further from its best centroid is unlike those of the calibration
        "gap_weight": Float,
        "newcomers": Int,  # if not negative, double the probes while more than this many top rows are new
        "watched": Int,  # how many top candidates that counts
        "last_return": I64S,  # see `gil`
    }


class Work(Struct):
    """Scratch memory for a batch. Fields in the plural have a row or a value for each query."""

    FIELDS = {
        "capacity": Int,  # queries; one more, the spare query, pads groups
        "share": Int,  # which slice of a full scan this thread takes
        "shares": Int,
        "vector_size": Int,
        "originals": F32S,
        "vectors": F32S,
        "projected": F32S,
        "table_size": Int,
        "tables": U8,
        "units": F32S,  # a block's sums become dot products as sum * unit + zero
        "zeros": F32S,
        "gains": F32S,  # an estimate becomes a score as estimate * gain + shift
        "shifts": F32S,
        "lengths": F32S,
        "affinities": F32S,  # the best centroid's component along the query
        "room": Int,
        "keys": I64S,
        "counts": I64S,
        "floors": F32S,  # no candidate scores this low
        "marks": I64S,
        "probe_room": Int,
        "probes": I64S,  # keys of list scores
        "routed": I64S,
        "scanned": I64S,
        "wanted": I64S,
        "states": I64S,
        "trace_size": Int,  # zero unless calibration wants each query's shortlist, margins and costs
        "shortlists": I64S,  # without a trace, the queries take turns in one
        "margins": F32S,
        "costs": F32S,
        "exact": F32S,
        "rounded": U8,
        "router_tables": U8,  # these four have a row or a value for each member of a group
        "router_units": F32S,
        "router_zeros": F32S,
        "estimate_size": Int,
        "estimates": F32S,
        "spare_keys": I64S,
        "cuts": I64S,
        "sorting": I64S,
        "best": I64S,  # a heap of k, then one of the decisive results if they are fewer
        "spare": F32S,
        "seen_size": Int,
        "seen": I32S,
        "list_ends": I64S,
        "visits": I64S,  # keys of (list score, query), list by list
        "visitors": I64S,
        "biases": F32S,
    }
