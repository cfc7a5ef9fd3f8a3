"""Strings, tables, sparse tensors and parsed examples."""

import numpy as np

from ckptscope.readers.tensorflow.schema import message_class
from scripts.tf_differential.cases import Call, cases


def _sparse(draw, shape, dtype="float32"):
    indices = np.argwhere(draw.array("bool", shape))
    return indices, draw.array(dtype, (len(indices),)), np.array(shape)


@cases("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def to_bucket(draw, op):
    words = [draw.rng.bytes(size + draw.integer(0, 1)) for size in (0, 2, 4, 7, 16, 32, 64, 100, 128, 192)]
    key = {"key": [draw.integer(0, 999), 5]} if op.endswith("Strong") else {}
    return Call(op, np.array(words, object), num_buckets=2**62 + 1, **key)


@cases("AsString")
def as_string(draw, op):
    dtype = draw.choice("float32", "float64", "int32", "int64", "bool", "complex64")
    options = {} if dtype == "bool" else {"width": draw.choice(-1, 9), "fill": draw.choice("", "0")}
    if dtype[0] in "fc":
        options |= {"precision": draw.choice(-1, 2), draw.choice("scientific", "shortest"): draw.flag()}
    return Call(op, draw.array(dtype, draw.shape()), **options)


@cases("StringToNumber")
def to_number(draw, op):
    words = [b"12", b" -3 ", draw.choice(b"7", b"+4", b"1.5", b"1e3", b"inf", b"", b"1_0")]
    return Call(op, np.array(words, object), out_type=draw.choice("float32", "float64", "int32", "int64"))


@cases(
    "StringStrip",
    "StringLower",
    "StringUpper",
    "StringLength",
    "StringJoin",
    "ReduceJoin",
    "Substr",
    "StringFormat",
)
@cases("StringSplit", "StringSplitV2", "StringNGrams", "DecodeRaw", "DecodePaddedRaw")
def text(draw, op):
    words, unit = draw.strings((4,), "aB ,éÉ"), draw.choice("BYTE", "UTF8_CHAR")
    grams = {
        "ngram_widths": draw.choice([1, 2], [3]),
        "pad_width": draw.choice(0, 1),
        "preserve_short_sequences": draw.flag(),
    }
    raw = {"out_type": draw.choice("int16", "uint8", "int32"), "little_endian": draw.flag()}
    *inputs, options = {
        "StringStrip": (words, {}),
        "StringLength": (words, {"unit": unit}),
        "StringJoin": ([words, b"x", words], {"separator": draw.choice("", "-")}),
        "ReduceJoin": (
            words.reshape(2, 2),
            draw.choice((0,), (-1,), (0, 1), (1, 0)),
            {"keep_dims": draw.flag(), "separator": "|"},
        ),
        "Substr": (words + b"xy", draw.integer(-2, 2), draw.integer(-(unit == "BYTE"), 3), {"unit": unit}),
        "StringFormat": ([draw.ints(draw.shape(high=8), 0, 9)], {"template": "x = %s."}),
        "StringSplit": (words, draw.choice(b"", b" ", b" ,"), {"skip_empty": draw.flag()}),
        "StringSplitV2": (words, draw.choice(b"", b" ", b","), {"maxsplit": draw.choice(-1, 1)}),
        "StringNGrams": (
            words,
            np.array([0, 1, 1, 4]),
            {"separator": " ", "left_pad": "<", "right_pad": ">", **grams},
        ),
        "DecodeRaw": (np.array([draw.rng.bytes(8), draw.rng.bytes(8)], object), raw),
        "DecodePaddedRaw": (words, 4, {"out_type": "int16"}),
    }.get(op, (words, {"encoding": draw.choice("", "utf-8")}))
    return Call(op, *inputs, **options)


@cases("RegexReplace", "StaticRegexReplace", "RegexFullMatch", "StaticRegexFullMatch")
def regex(draw, op):
    words = draw.strings((5,), "aab ,é")
    texts = {"pattern": draw.choice("(a*)", "([[:punct:]])", r"(\pL+)", "(.)b?", "^(a)", "(.*)")}
    options = {}
    if "Replace" in op:
        texts["rewrite"], options = draw.choice("", r"<\1\0>", r"\\"), {"replace_global": draw.flag(0.7)}
    return (
        Call(op, words, **texts, **options) if "Static" in op else Call(op, words, *texts.values(), **options)
    )


@cases("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensorsV2")
def table(draw, op):
    version, shape = "V2" * op.endswith("V2"), (2,) if "Tensors" in op else ()
    handle = Call(op, key_dtype="string", value_dtype="int64", **({"value_shape": shape} if shape else {}))
    fill = draw.choice("LookupTableInsert", "LookupTableImport") if "Mutable" in op else "InitializeTable"
    filled = Call(
        fill + version, handle, np.array([b"a", b"b", b""], object), draw.array("int64", (3, *shape))
    )
    found = Call(
        f"LookupTableFind{version}",
        handle,
        draw.strings(draw.shape(), "ab", 2),
        np.full(shape, -1),
        after=[filled],
    )
    return found, Call(f"LookupTableSize{version}", handle, after=[filled])


@cases(
    "SparseToDense", "SparseReorder", "SparseReshape", "SparseFillEmptyRows", "SparseSlice", "SparseConcat"
)
@cases("SparseTensorDenseMatMul", "SparseTensorDenseAdd", "SparseFillEmptyRowsGrad")
def sparse(draw, op):
    rows, columns = draw.shape(2)
    indices, values, shape = tensor = _sparse(draw, (rows, columns))
    adjoint = draw.flag()
    *inputs, options = {
        "SparseToDense": (
            indices[:: draw.choice(1, 1, -1)],
            shape,
            draw.choice(values, 2.0),
            -1.0,
            {"validate_indices": draw.flag()},
        ),
        "SparseReorder": (indices[::-1], values, shape, {}),
        "SparseReshape": (indices, shape, np.array(draw.choice((-1,), (columns, -1), (-1, 1, rows))), {}),
        "SparseFillEmptyRows": (indices[:: draw.choice(1, -1)], values, shape, 7.0, {}),
        "SparseFillEmptyRowsGrad": (np.array([0, 2]), draw.floats((4,)), {}),
        "SparseSlice": (*tensor, draw.ints(2, 0, 1, "int64"), draw.ints(2, 1, 4, "int64"), {}),
        "SparseConcat": (
            *map(list, zip(tensor, _sparse(draw, (rows, columns)), strict=True)),
            {"concat_dim": draw.integer(-1, 1)},
        ),
        "SparseTensorDenseMatMul": (
            *tensor,
            draw.floats((rows if adjoint else columns,) * 2),
            {"adjoint_a": adjoint, "adjoint_b": draw.flag()},
        ),
        "SparseTensorDenseAdd": (*tensor, draw.floats((rows, columns)), {}),
    }[op]
    return Call(op, *inputs, **options)


@cases("SparseCross", "SparseCrossV2")
def cross(draw, op):
    dtype = draw.choice("int64", "int64", "string")
    columns = zip(_sparse(draw, (3, 3), "string"), _sparse(draw, (3, 2), dtype), strict=True)
    inputs = *map(list, columns), [draw.array(draw.choice("string", dtype), (3, 2))]
    if op == "SparseCrossV2":
        return Call(op, *inputs, b"-")
    hashing = {
        "hashed_output": dtype == "int64",
        "num_buckets": draw.choice(0, 1000),
        "hash_key": 956888297470,
    }
    return Call(op, *inputs, out_type=dtype, internal_type=dtype, **hashing)


@cases("RaggedTensorToTensor", "RaggedTensorToSparse")
def ragged(draw, op):
    counts = draw.ints(3, 0, 3, "int64")
    splits, values = np.cumsum([0, *counts]), draw.floats((counts.sum(), *draw.choice((), (2,))))
    if op == "RaggedTensorToSparse":
        return Call(op, [splits], values)
    partitions = draw.choice(
        {"ROW_SPLITS": splits},
        {"FIRST_DIM_SIZE": np.int64(3), "VALUE_ROWIDS": np.repeat(np.arange(3), counts)},
    )
    shape = draw.choice(np.int64(-1), np.array([-1, draw.integer(1, 4), *values.shape[1:]]))
    return Call(op, shape, values, 9.0, list(partitions.values()), row_partition_types=list(partitions))


def _example(draw):
    example = message_class("Example")()
    features = example.features.feature
    if draw.flag(0.8):
        features["words"].bytes_list.value.extend(draw.strings((draw.integer(0, 3),)))
    if draw.flag(0.8):
        features["pair"].float_list.value.extend(draw.floats(2).tolist())
    for key in ("ids", "tags"):
        features[key].int64_list.value.extend(draw.ints(draw.integer(0, 3), -9, 9).tolist())
    return example.SerializeToString(deterministic=True)


@cases("ParseExample", "ParseExampleV2", "ParseSingleExample")
def parse(draw, op):
    batch, none = np.array([_example(draw) for _ in range(3)], object), np.zeros(0, object)
    defaults = [draw.floats(draw.choice(2, 2, 0)), np.int64(-1)]
    options = {"sparse_types": ["string"], "dense_shapes": [[2], [None]]}
    if op == "ParseExample":
        return Call(op, batch, none, [b"words"], [b"pair", b"ids"], defaults, **options)
    if op == "ParseSingleExample":
        return Call(
            op, batch[0], defaults, num_sparse=1, sparse_keys=["words"], dense_keys=["pair", "ids"], **options
        )
    keys = (np.array(names, object) for names in ([b"words"], [b"pair", b"ids"], [b"tags"]))
    options |= {"num_sparse": 1, "ragged_value_types": ["int64"], "ragged_split_types": ["int32"]}
    return Call(op, draw.choice(batch, batch[0]), none, *keys, defaults, **options)


@cases("ParseSingleSequenceExample")
def parse_sequence(draw, op):
    example = message_class("SequenceExample").FromString(_example(draw))
    lists = example.feature_lists.feature_list
    for _ in range(draw.integer(0, 3)):
        lists["frames"].feature.add().float_list.value.extend(draw.floats(2).tolist())
        lists["tokens"].feature.add().int64_list.value.extend(draw.ints(draw.integer(1, 3), 0, 9).tolist())
    optional = np.array(draw.choice([], [b"frames"]), object)
    keys = [b"words"], [b"pair"], [b"tokens"], [b"frames"]
    context = {"context_sparse_types": ["string"], "context_dense_shapes": [[2]]}
    sparse = {"feature_list_sparse_types": ["int64"]}
    dense = {"feature_list_dense_types": ["float32"], "feature_list_dense_shapes": [[2]]}
    serialized = example.SerializeToString(deterministic=True)
    return Call(op, serialized, optional, *keys, [draw.floats(2)], b"", **context, **sparse, **dense)


@cases("DenseToDenseSetOperation")
def sets(draw, op):
    groups, dtype = draw.shape(draw.integer(1, 2)), draw.choice("int32", "int64")
    pair = (draw.ints((*groups, draw.integer(1, 4)), -2, 3, dtype) for _ in range(2))
    return Call(op, *pair, set_operation=draw.choice("a-b", "b-a", "intersection", "union"))


@cases("SparseAdd", "SparseSoftmax", "SparseReduceSum", "SparseReduceMax", "EditDistance")
@cases("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def sparse_math(draw, op):
    shape = draw.shape(draw.integer(2, 3))
    if op == "EditDistance":
        guess, truth = (
            (at, values % 3, dims) for at, values, dims in (_sparse(draw, shape, "int64") for _ in "ab")
        )
        return Call(op, *guess, *truth, normalize=draw.flag())
    tensor = _sparse(draw, shape)
    if op == "SparseAdd":
        other = _sparse(draw, shape)
        total = Call(op, *tensor, *other, draw.choice(0.0, 1.0))
        return total, Call("SparseAddGrad", total[1], tensor[0], other[0], total[0])
    if "Reduce" in op:
        return Call(op, *tensor, draw.choice(0, (-1,), (0, 1)), keep_dims=draw.flag())
    dense = [draw.floats(draw.choice(shape, shape[-1:], (*shape[:-1], 1)))] if "Dense" in op else []
    return Call(op, *tensor, *dense)


@cases("RaggedGather")
def gather_ragged(draw, op):
    splits, count = [], 3
    for _ in range(draw.integer(1, 2)):
        splits.append(np.cumsum([0, *draw.ints(count, 0, 3, "int64")]))
        count = splits[-1][-1]
    indices = draw.ints(draw.shape(draw.integer(1, 2)), 0, draw.choice(2, 2, 2, 3))
    values = draw.array(draw.choice("float32", "string"), (count, *draw.choice((), (2,))))
    return Call(op, splits, values, indices, OUTPUT_RAGGED_RANK=len(splits) + indices.ndim - 1)


@cases("RaggedBincount")
def count_ragged(draw, op):
    splits, binary = np.cumsum([0, *draw.ints(3, 0, 4, "int64")]), draw.flag()
    weights = draw.floats(0 if binary else draw.choice(0, splits[-1]))
    return Call(op, splits, draw.ints(splits[-1], 0, 4), draw.integer(1, 5), weights, binary_output=binary)


@cases("UnsortedSegmentJoin")
def join_segments(draw, op):
    shape = draw.shape(draw.integer(1, 3))
    ids = draw.ints(shape[: draw.integer(1, 2)], 0, 2)
    return Call(op, draw.strings(shape), ids, draw.choice(2, 3, 4), separator=draw.choice("", "--"))


@cases("RaggedRange")
def ragged_range(draw, op):
    dtype = draw.choice("int32", "int64", "float32")
    bounds = (draw.array(dtype, draw.choice((), (3,))) for _ in range(2))
    return Call(op, *bounds, np.array(draw.choice(1, 2, -1), dtype), Tsplits=draw.choice("int32", "int64"))


@cases("DecodeCSV")
def csv(draw, op):
    numbers, words = (b"", b"7", b"-12", b" 3", b"?"), (b"", b"a b", b'"a,""b"""', b'""', b"?", b"plain")
    fields = (numbers, words, (*numbers, b"1.5e2"))
    records = [b",".join(draw.choice(*choices) for choices in fields) for _ in range(draw.integer(1, 3))]
    defaults = [draw.ints(draw.choice(1, 1, 1, 0), 0, 9), np.array([b"none"], object), draw.floats(1)]
    chosen = draw.choice([], [], [0, 2], [1])
    options = {
        "na_value": draw.choice("?", "?", "?", ""),
        "use_quote_delim": draw.flag(0.8),
        "select_cols": chosen,
    }
    return Call(op, np.array(records, object), [defaults[at] for at in chosen or range(3)], **options)


@cases("DecodeBase64")
def base64(draw, op):
    encoded = Call("EncodeBase64", draw.strings(draw.shape(), "ab~?>\xff"), pad=draw.flag())
    return encoded, Call(op, encoded)


@cases("UnicodeDecode", "UnicodeDecodeWithOffsets", "UnicodeEncode")
def unicode(draw, op):
    errors = {
        "errors": draw.choice("replace", "ignore", "strict"),
        "replacement_char": draw.choice(65533, 63),
    }
    if op == "UnicodeEncode":
        codes = np.array([draw.choice(97, 233, 8364, 0x1F600, 98, 99, 0xD800, -1) for _ in range(4)], "int32")
        encoding = draw.choice("UTF-8", "UTF-16-BE", "UTF-32-BE")
        return Call(op, codes, np.array([0, draw.integer(0, 4), 4]), output_encoding=encoding, **errors)
    texts = draw.strings(3, "a\t\xe9\u20ac\U0001f600")
    texts[1] = draw.choice(b"", b"", b"\xff", b"\xe2\x82") + texts[1]
    return Call(op, texts, input_encoding="UTF-8", replace_control_characters=draw.flag(), **errors)
