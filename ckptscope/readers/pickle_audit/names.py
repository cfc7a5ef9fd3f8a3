"""What a name in a pickle may do when it is loaded, as far as the name tells."""

from __future__ import annotations

import re
import sys
from enum import IntEnum

from ckptscope.readers.pickle_audit.trace import COMPUTED, EXTENSION


class Risk(IntEnum):
    DATA = 0
    """It is known to make a value."""
    FOREIGN = 1
    """A class or function of the model's own, or of a library that is not known here."""
    OPAQUE = 2
    """No model needs it, or it carries code, and what it would do cannot be told."""
    UNSAFE = 3
    """It runs code or touches the system."""


def _any_of(patterns: str) -> re.Pattern[str]:
    """A dot is only a dot here, and `*` is the rest of a name unless it follows `\\w` or a group."""
    return re.compile("|".join(re.sub(r"(?<!\\w)(?<!\))\*", "(?s:.*)", patterns.replace(".", r"\.")).split()))


_DATA = _any_of(
    r"""
    builtins.(object|type|set|frozenset|list|tuple|dict|slice|range|xrange|complex|int|long|float|bool|str)
    builtins.(unicode|bytes|bytearray|getattr|len|abs|min|max|sum|round|sorted|reversed|iter|zip|enumerate)
    builtins.(Ellipsis|NotImplemented|NoneType|Exception|\w+Error|\w+Warning)
    copyreg.(_reconstructor|__newobj__|__newobj_ex__) _?codecs.encode types.(SimpleNamespace|NoneType)
    types.(GenericAlias|UnionType) argparse.Namespace uuid.(UUID|SafeUUID) logging.(getLogger|RootLogger)
    _?(collections|datetime|decimal|fractions|math|cmath|itertools|random|array|numbers|zoneinfo).\w+
    collections.abc.\w+ enum.\w+ re._compile _?functools.partial time.struct_time (os|posix).\w+_result
    _?operator.(add|sub|mul|truediv|floordiv|neg|pow|matmul|eq|ne|lt|le|gt|ge|getitem|itemgetter)
    contextlib.nullcontext
    typing.(Any|[A-Z][a-z]+|DefaultDict|OrderedDict) pathlib(._local)?.(Pure)?(Posix|Windows)?Path
    _?io.(BytesIO|StringIO) dataclasses.(Field|_[A-Z_]+(TYPE|BASE|CLASS))
    torch.(\w*Storage|\w*Tensor|Size|device|b?float\w+|u?int\d+|complex\d+|q?u?int\w+|bool|strided|per_\w+)
    torch.(_utils|_tensor|tensor)._rebuild_\w+ torch.serialization._get_layout torch.cuda.\w+(Storage|Tensor)
    torch.storage.(\w+Storage|_load_from_bytes) torch.jit._pickle.(build_\w+|restore_type_tag)
    torch.(nn.modules|nn.parameter|optim)(.[a-z_0-9]+)*.[A-Z]\w+ torch.nn.functional.[a-z]\w+
    torch.nn.backends.thnn._get_thnn_function_backend torch.torch_version.TorchVersion
    torch.distributed.checkpoint.(metadata.([A-Z]\w+|_MEM_FORMAT_ENCODING)|filesystem._StorageInfo)
    numpy.(ndarray|dtype|dtypes.\w+DType|b?float\d+|u?int\d+|bool_?|random.\w+.(__\w+_ctor|[A-Z]\w+))
    numpy._?core.(multiarray.(_reconstruct|scalar)|numeric._frombuffer)
    """
)
_UNSAFE = _any_of(
    r"""
    (os|posix|nt|sys|subprocess|_posixsubprocess|_winapi|popen2|pty|shutil|tempfile|glob).*
    (runpy|importlib|_frozen_importlib\w*|_?imp|zipimport|pkgutil|pydoc|codeop|marshal|shelve).*
    (_?pickle|cPickle|_?ctypes|cffi|timeit|cProfile|pdb|bdb|doctest|idlelib|lib2to3).*
    code.(Interactive*|interact) profile.(Profile*|run*) trace.Trace* commands.get* test.support.*
    site.add* signal.(signal|alarm|raise_signal|pthread_kill)
    (_?socket|_?ssl|socketserver|http|httplib|urllib[23]?|ftplib|smtplib|telnetlib|poplib|imaplib|xmlrpc).*
    (requests|httpx|aiohttp|paramiko|webbrowser|_?asyncio|_?multiprocessing|concurrent|threading|_?thread).*
    (pip|ensurepip|venv|distutils|setuptools|py_compile|compileall|zipapp|_osx_support|_aix_support).*
    (_?io|fileinput|linecache|mmap|fcntl|winreg|zipfile|tarfile|_?sqlite3|dbm|atexit|gc|inspect|pexpect).*
    (pathlib|logging.(config|handlers)|unittest|antigravity).* logging.FileHandler (gzip|bz2|lzma).\w*File
    builtins.(eval|exec|execfile|compile|open|file|apply|input|raw_input|breakpoint|help|exit|quit)
    builtins.(globals|locals|vars|delattr) (codecs|gzip|bz2|lzma).open _?operator.call uuid._\w+
    types.(CodeType|FunctionType|LambdaType) typing.(get_type_hints|_eval_type) platform._\w+
    argparse.FileType dataclasses._create_fn
    torch.(serialization.|jit.|jit._serialization.|export.)?_?(legacy_)?(load|save) torch.from_file
    torch.(hub|package|_inductor.codecache|_dynamo.guards|jit.unsupported_tensor_ops).*
    torch.utils.(collect_env|cpp_extension|bottleneck|_config_module|model_zoo).* torch.*.load_library
    torch.*.(evaluate_guards_expression|basichandlers|_exec_with_source)
    numpy.(lib.\w+.)?(load|loadtxt|genfromtxt|fromfile|save\w*|memmap|DataSource)
    numpy.(testing|f2py|distutils|ctypeslib).* (joblib|dill|cloudpickle)(.\w+)?.(loads?|dump)
    pandas.*(read_\w+|eval) yaml.(unsafe_|full_)?load(_all)? sympy.*(sympify|parse_expr|lambdify)
    (*.)?(system|popen|Popen|exec|execfile|check_output|check_call|getoutput|import_module|rmtree|urlopen)
    *.(__(import|globals|builtins|subclasses|code|getattribute|dict|base|bases|mro|loader|self)__)(.*)?
    *.(write_text|write_bytes|tofile|f_globals|f_builtins)
    """
)
_CARRIES_CODE = _any_of(
    r"""
    dill._?dill._(create_(code|function|filehandle)|eval_repr|import_module|get_attr)
    (*.)?cloudpickle.* torch.fx.(_lazy_)?graph_module.(reduce_\w*graph_module|_deserialize_graph_module)
    """
)
_HARMLESS_UNTIL_CALLED = _any_of(r"builtins.print _?operator.(attrgetter|methodcaller)")


def risk_of(module: str, name: str, *, is_called: bool) -> Risk:
    """`name` may have dots, by which it can lead through one module into another."""
    whole = f"{module}.{name}"
    parts = name.split(".")
    inner = (".".join(parts[at:]) for at in range(len(parts)))
    if _DATA.fullmatch(whole) and "." not in name:
        return Risk.DATA
    if COMPUTED in whole or any(map(_UNSAFE.fullmatch, _with_modules(whole, *inner))):
        return Risk.UNSAFE
    if _HARMLESS_UNTIL_CALLED.fullmatch(whole):
        return Risk.UNSAFE if is_called and name == "print" else Risk.FOREIGN
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    is_opaque = module == EXTENSION or _CARRIES_CODE.fullmatch(whole) or is_standard
    return Risk.OPAQUE if is_opaque else Risk.FOREIGN


def _with_modules(whole: str, *inner: str) -> list[str]:
    """A bare name is a module's own. But `os` in any module is most likely that module, imported there."""
    modules = [f"{each}." for each in inner if each in ("os", "sys", "subprocess", "shutil", "importlib")]
    return [whole, *(each for each in inner if "." in each), *modules]
