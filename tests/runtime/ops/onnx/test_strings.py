import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node

TEXTS = np.array(["The cat, the hat", "", "  a  b c ", "née Straße 42", "x,,y,"], object)


@pytest.mark.parametrize("maxsplit", [None, 1])
@pytest.mark.parametrize("delimiter", [None, ",", " "])
def test_split(delimiter, maxsplit):
    assert_node_agrees("StringSplit", TEXTS, outputs=2, delimiter=delimiter, maxsplit=maxsplit)


@pytest.mark.parametrize(
    "pattern", [r"[\w ]+", r".*\d{2}$", r"(?i)the.*|x.*", "", "[[:alpha:] ]+", r"[\p{L} ]+", "a{,2}"]
)
def test_full_match(pattern):
    assert_node_agrees("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize("pattern", [r"(a)\1", "(?=a)", "("])
def test_what_re2_refuses_is_refused(pattern):
    with pytest.raises(CkptscopeError, match="not a regular expression"):
        run_node("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize("action", ["LOWER", "UPPER", "NONE"])
def test_normalizer(action):
    words = np.array([["The", "née", "Straße", "ΟΔΟΣ", "the"]], object)
    assert_node_agrees(
        "StringNormalizer", words, case_change_action=action, stopwords=["THE"], locale="C.UTF-8"
    )


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"separators": [" ", ","]},
        {"tokenexp": "."},
        {"tokenexp": r"\w|\w\w+?"},
        {"separators": ["e|e ", r"\d+"]},
    ],
)
def test_tokenizer(options, mark):
    assert_node_agrees(
        "Tokenizer", TEXTS, domain="com.microsoft", mark=mark, mincharnum=1, pad_value="#", **options
    )


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skips"), [(1, 0), (1, 2), (2, 1)])
def test_tf_idf(shortest, skips, mode):
    tokens = np.random.default_rng(0).integers(0, 3, (3, 14))
    pool = [0, 2, 1, 1, 2, 0, 0, 1, 2]
    options = {"mode": mode, "min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
    options |= {
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 0, 1, 3, 2],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0],
    }
    assert_node_agrees("TfIdfVectorizer", tokens, pool_int64s=pool, **options)
    assert_node_agrees(
        "TfIdfVectorizer", tokens[0].astype(str).astype(object), pool_strings=list(map(str, pool)), **options
    )
