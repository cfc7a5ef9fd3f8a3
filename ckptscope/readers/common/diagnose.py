"""Names what happened to a bad file, whatever its format, in a few bounded reads.

Call these once something is known to be wrong: sound tensor data can begin with any bytes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ckptscope.errors import (
    AGAIN,
    AccessError,
    ChecksumError,
    CkptscopeError,
    CorruptFileError,
    NotFoundError,
    UnsupportedError,
    quote_names,
)
from ckptscope.model import MissingStorage, Problem, RawStorage, Tensor
from ckptscope.readers.common.text import leading_text
from ckptscope.sources import Source, Span
from ckptscope.sources.base import HEAD_NBYTES

_SAMPLE_NBYTES = 1 << 20
_PROBE_NBYTES = 4096
_MIN_ZERO_NBYTES = 512
_ARCHIVES = (
    (0, b"PK\x03\x04", "zip", "unzip"),
    (0, b"\x1f\x8b\x08", "gzip", "tar -xf (or gunzip)"),
    (4, b"1AY&SY", "bzip2", "tar -xf (or bunzip2)"),
    (0, b"\xfd7zXZ\x00", "xz", "tar -xf (or unxz)"),
    (0, b"\x28\xb5\x2f\xfd", "zstd", "tar -xf (or unzstd)"),
    (0, b"7z\xbc\xaf\x27\x1c", "7z", "7z x"),
    (0, b"Rar!\x1a\x07", "RAR", "unrar x"),
    (257, b"ustar", "tar", "tar -xf"),
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    kind: str
    """As in `Problem`."""
    message: str
    hint: str = AGAIN

    def error(self, where: str) -> CorruptFileError:
        return CorruptFileError(self.message, where=where, hint=self.hint)

    def problem(self, path: str, tensors: Iterable[str] = ()) -> Problem:
        return Problem(self.kind, f"{path}: {self.message}", self.hint, tuple(tensors))

    def with_loss(self, lost: int, total: int) -> Diagnosis:
        return replace(self, message=f"{self.message}; {lost:,} of {total:,} tensors lost")


class ExplainedChecksumError(ChecksumError):
    """A tensor fails its checksum because of what happened to its whole file."""

    cause: Problem


def diagnose(source: Source, expected_nbytes: int | None = None) -> Diagnosis | None:
    """The likeliest cause of a file's trouble. `expected_nbytes` is the size that its metadata implies."""
    if source.size == 0 and expected_nbytes:
        return Diagnosis("empty-file", f"is an empty file, where {expected_nbytes:,} bytes are expected")
    return wrong_file_type(source) or damage(source, expected_nbytes)


def damage(source: Source, expected_nbytes: int | None = None) -> Diagnosis | None:
    """As `diagnose`, for a file that is known to be of its format."""
    if found := text_mode(source, expected_nbytes):
        return found
    check_download(source)
    if expected_nbytes is not None and source.size < expected_nbytes:
        return Diagnosis("cut-file", f"is cut short: it has {source.size:,} of {expected_nbytes:,} bytes")
    return zero_tail(source)


def check_download(source: Source) -> None:
    """For a file that seems damaged: raise if the network may be to blame."""
    if source.may_be_dropped:
        raise AccessError(
            f"the download ended after {source.size:,} bytes, which are no whole model. The server states no"
            " length, so the connection may have dropped",
            where=source.path,
            hint="Try again, or download the file first.",
        ) from None


def wrong_size(source: Source, expected_nbytes: int) -> Diagnosis:
    """Why a file with no checksums is not of the size that its metadata implies.

    Only in a `cut-file` can anything be trusted: added bytes may have shifted the values.
    """
    found = damage(source, expected_nbytes)
    if found is not None and found.kind != "zero-tail":
        return found
    excess = source.size - expected_nbytes
    return Diagnosis("long-file", f"has {source.size:,} bytes, {excess:,} more than its header accounts for")


def lost_storage(fault: Diagnosis, path: str, name: str) -> MissingStorage:
    message = f"{fault.message}, so tensor {name!r} cannot be read"
    return MissingStorage(CorruptFileError(message, where=path, hint=fault.hint))


def explain(source: Source, error: CkptscopeError, expected_nbytes: int | None = None) -> CkptscopeError:
    """An error that names the cause of `error`, or `error` itself if no cause shows."""
    found = diagnose(source, expected_nbytes)
    return error if found is None else found.error(source.path)


def problem_of(error: CkptscopeError, tensors: Iterable[str] = ()) -> Problem:
    """An error as a problem of a model that opens all the same."""
    kinds = {
        NotFoundError: "missing-file",
        AccessError: "unreadable-file",
        UnsupportedError: "unsupported",
    }
    kind = next((name for cause, name in kinds.items() if isinstance(error, cause)), "damaged-file")
    return Problem(kind, error.summary, error.hint, tuple(tensors))


def wrong_file_type(source: Source) -> Diagnosis | None:
    """What the file is instead of a model: nothing, a pointer, a web page or an archive."""
    if source.size == 0:
        return Diagnosis("empty-file", "is an empty file")
    text = leading_text(source)
    if re.match(r"version https://(git-lfs|hawser)\.github\.com/spec/", text):
        size = re.search(r"^size ([0-9]{1,20})\s*$", text, re.MULTILINE)
        real = f" (real size {int(size[1]):,} bytes)" if size else ""
        message = f"is a Git LFS pointer{real}, not the file itself"
        return Diagnosis("lfs-pointer", message, "Run `git lfs pull` in its repository.")
    if re.match(r"(/annex/objects/|(\.\./)*\.git/annex/objects/)", text):
        message = "is a git-annex pointer, not the file itself"
        return Diagnosis("annex-pointer", message, "Run `git annex get` in its repository.")
    if re.match(r"<(!doctype\s|!--|\?xml|html|head|body|meta|script|title)", text, re.IGNORECASE):
        return _web_page(source, text)
    for offset, magic, kind, command in _ARCHIVES:
        if source.head.startswith(magic, offset):
            return Diagnosis("archive", f"is a {kind} archive", f"Unpack it first, with {command}.")
    return None


def plain_text(source: Source) -> Diagnosis | None:
    """For a format that is never text. Many letters pass for the start of a binary file."""
    text = leading_text(source)[: HEAD_NBYTES // 8]
    if not text or "\ufffd" in text or not "".join(text.replace("\ufeff", "").split()).isprintable():
        return None
    message = f"is text, not a model: it starts with {text.splitlines()[0][:60]!r}"
    return Diagnosis(
        "text-file",
        message,
        "A download may have saved a message in its place. Read it, and download the model again.",
    )


def _web_page(source: Source, text: str) -> Diagnosis:
    import html

    if "</title>" not in text.lower():
        text += _sample(source).decode(errors="replace")
    found = re.search(r"<(?:title|message)\b[^<>]{0,200}>([^<]{1,200})", text, re.IGNORECASE)
    title = " ".join(html.unescape(found[1]).split()) if found else ""
    return Diagnosis(
        "web-page",
        f"is a web page{f' titled {title!r}' if title else ''}, not a model's file",
        "The download saved a page in its place; use the file's direct (raw) link, and sign in if need be.",
    )


def text_mode(source: Source, expected_nbytes: int | None = None) -> Diagnosis | None:
    """The marks that are left on a binary file by handling it as text."""
    sample = _sample(source)
    hint = "Copy it again in binary mode; in Git, mark it `-text` in .gitattributes."
    excess = 0 if expected_nbytes is None else source.size - expected_nbytes
    feeds, pairs = sample.count(b"\n"), sample.count(b"\r\n")
    is_binary = re.search(rb"[\x01-\x08\x0e-\x1a]", sample) is not None
    # By chance one LF in 256 follows a CR, so it takes three in a row, or one and the right size.
    if feeds == pairs and ((pairs >= 3 and is_binary) or 0 < excess <= pairs):
        length = f"is {excess:,} bytes too long and " if excess > 0 else ""
        message = f"{length}has a CR before every LF: a text-mode transfer changed its line endings"
        return Diagnosis("text-mode", message, hint)
    if pairs == 0 and feeds > 2000 and sample.count(b"\r") > 2000 and 0 < -excess < source.size // 10_000:
        message = (
            f"is {-excess:,} bytes too short and has no CR LF: a text-mode transfer changed line endings"
        )
        return Diagnosis("text-mode", message, hint)
    if sample.count("\ufffd".encode()) >= 8:
        message = "is full of Unicode replacement characters: a text-mode transfer re-encoded it"
        return Diagnosis("text-mode", message, hint)
    return None


def zero_tail(source: Source) -> Diagnosis | None:
    start = zeros_from(source)
    if start is None:
        return None
    message = f"has only zeros from byte {start:,} on, as an unfinished download or copy does"
    return Diagnosis("zero-tail", message)


def zeros_from(source: Source, least_nbytes: int = _MIN_ZERO_NBYTES) -> int | None:
    """Where a long run of zeros that ends the file begins. The run is sampled, not read whole."""

    def last_nonzero(stop: int, nbytes: int = _PROBE_NBYTES) -> int | None:
        start = max(stop - nbytes, 0)
        kept = len(source.span(start, stop - start, "end").read().rstrip(b"\0"))
        return start + kept if kept else None

    if source.size < least_nbytes or last_nonzero(source.size, least_nbytes) is not None:
        return None
    high, stride = source.size, _PROBE_NBYTES
    while (low := max(high - stride, 0)) and last_nonzero(low) is None:
        high, stride = low, stride * 2
    while high - low > _PROBE_NBYTES:
        middle = (low + high) // 2
        low, high = (low, middle) if last_nonzero(middle) is None else (middle, high)
    return last_nonzero(high, 2 * _PROBE_NBYTES) or 0


def zero_tail_warning(source: Source, tensors: Iterable[Tensor]) -> Problem | None:
    """As `zero_tail_among`, for tensors that are plain bytes."""
    return zero_tail_among(
        source, ((t, t.storage.span) for t in tensors if isinstance(t.storage, RawStorage))
    )


def zero_tail_among(source: Source, spans: Iterable[tuple[Tensor, Span]]) -> Problem | None:
    """For a file with no checksums: a warning if it ends in zeros that do not look meant.

    Zeros that begin with a row, and reach no second matrix, are taken for padding or a fresh bias.
    """
    start = None if source.is_remote else zeros_from(source)
    if start is None:
        return None
    hit = [(t, span) for t, span in spans if span.source is source and span.offset + span.nbytes > start + 8]
    if sum(t.ndim > 1 for t, _ in hit) < 2 and not any(_splits_a_row(t, span, start) for t, span in hit):
        return None
    names = tuple(tensor.name for tensor, _ in hit)
    return Problem(
        "zero-tail",
        f"{source.path}: has only zeros from byte {start:,} on ({source.size - start:,} bytes), as an"
        f" unfinished download does; they fall in {quote_names(names)}",
        "This format has no checksum to tell by. Unless these values should be zero, download it again.",
        names,
        is_warning=True,
    )


def _splits_a_row(tensor: Tensor, span: Span, at: int) -> bool:
    row_nbytes = span.nbytes // max(tensor.shape[0], 1) if tensor.ndim > 1 else span.nbytes
    # The last value of a row may end in zero bytes of its own.
    return at > span.offset and (span.offset - at) % max(row_nbytes, 1) >= 8


def _sample(source: Source) -> bytes:
    return source.span(0, min(source.size, _SAMPLE_NBYTES), "start").read()
