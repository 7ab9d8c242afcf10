"""Saving and loading models, without pickle.

A file is an uncompressed ``.npz`` archive. Its entry ``fastmix`` holds UTF-8 JSON:
``{"version": 4, "model": node}``. A node is a JSON scalar, or ``[kind, *contents]`` with one of
the kinds that `_encode` writes. Arrays are further entries, which nodes refer to by name.
"""

import functools
import inspect
import json
import math
import os
import re
import sys
import tokenize
import zipfile
from collections import deque
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator

from fastmix._io import scalars
from fastmix._io.atomic import replacing

# Version 2 adds composed models, families, sparse matrices, and statistics nested by part.
# Version 3 adds the intervals, dates and decimals that categories can be.
# Version 4 adds settings, such as groups and offsets, that earlier readers would silently ignore.
FORMAT_VERSION = 4

# A file can name only the classes that these export.
PUBLIC_MODULES = (
    "fastmix",
    "fastmix.families",
    "fastmix.mixture",
    "fastmix.hmm",
    "fastmix.vhmm",
    "fastmix.base",
    "fastmix.decomposition",
    "fastmix.selection",
    "fastmix.sensors",
    "fastmix.routes",
)

_HEADER = "fastmix"
_MONITOR = "fastmix.base.ConvergenceMonitor"
_REQUESTS = "_metadata_request"  # where scikit-learn keeps what an estimator asks of a router
_REQUEST_SETTER = re.compile(r"set_(\w+)_request")
_ARRAY_KINDS = "biufcSUmM"
_MAX_HEADER_BYTES = 256 * 2**20
# What zipfile, NumPy, json and the unpacking of nodes raise on bytes that `save` did not write.
_DAMAGE = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    TypeError,
    ValueError,
)


class _NewerFileError(Exception):
    """The file uses a format or a class that this version does not have."""


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model to a versioned ``.npz`` file, without pickle.

    If writing fails, a file that was at `path` stays as it was.

    Parameters
    ----------
    model : estimator
        Any fastmix estimator, fitted or not.
    path : str or path-like
        The file to write. No suffix is added.

    Raises
    ------
    TypeError
        If the model is, or holds, an object that is not fastmix's own or plain data.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save(model, path) needs a fastmix model, got {type(model).__name__}.")
    arrays: dict[str, Any] = {}
    header = json.dumps({"version": FORMAT_VERSION, "model": _encode(model, arrays, "model")})
    if len(header) > _MAX_HEADER_BYTES:
        raise ValueError(f"The model holds over {_MAX_HEADER_BYTES >> 20} MB outside its arrays.")
    arrays[_HEADER] = np.frombuffer(header.encode(), dtype=np.uint8)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    estimator
        The model.

    Raises
    ------
    ValueError
        If the file is damaged, is not a fastmix model, or comes from a newer fastmix.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_entries(archive, os.fstat(file.fileno()).st_size)
                return _Reader(archive).model()
        except _NewerFileError as error:
            raise ValueError(f"{path} needs a newer fastmix: {error}.") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a fastmix model, or is truncated or damaged: {error}."
            ) from error


def with_new_parameters(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return a stored estimator's state, with defaults for the parameters added since."""
    return _defaults(cls) | state


@functools.lru_cache  # every copy comes this way, and a signature costs as much as a small fit
def _defaults(cls: type) -> dict[str, Any]:
    return {
        parameter.name: parameter.default
        for parameter in inspect.signature(cls).parameters.values()
        if parameter.default is not parameter.empty
    }


def _encode(value: Any, arrays: dict[str, Any], where: str) -> Any:
    """Return the node for `value`, adding its arrays to `arrays`."""

    def nodes(items: Any) -> list[Any]:
        return [_encode(item, arrays, where) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        return [kind.__name__, nodes(value)]
    if kind is dict:
        return ["dict", nodes(value), nodes(value.values())]
    if kind is deque:
        return ["deque", nodes(value), value.maxlen]
    if kind is range:
        return ["range", value.start, value.stop, value.step]
    if kind is np.random.RandomState:
        if (generator := value.get_state(legacy=False)["bit_generator"]) != "MT19937":
            raise TypeError(f"Cannot save {where}: it runs on {generator}. Use a whole number.")
        return ["random_state", nodes(value.get_state())]
    if (parts := scalars.parts_of(value)) is not None:
        return ["value", nodes(parts)]
    if kind.__module__.partition(".")[0] in ("pandas", "polars") and hasattr(value, "__array__"):
        return _encode(np.asarray(value), arrays, where)  # such as a data frame of first means
    if sparse.issparse(value) and value.ndim == 2:
        cells = value.tocoo()
        return ["sparse", nodes((cells.data, cells.row, cells.col)), list(map(int, cells.shape))]
    if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        if value.dtype.kind in _ARRAY_KINDS:
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return ["scalar" if isinstance(value, np.generic) else "array", name]
        if value.dtype == object:
            return ["objects", nodes(value.flat), value.shape]
    elif class_name := _public_name(kind):
        state = value.get_params() if _is_family(class_name) else value.__getstate__() or {}
        if _REQUESTS in state:
            state = state | {_REQUESTS: _requests_of(value)}
        fields = {name: _encode(item, arrays, f"{where}.{name}") for name, item in state.items()}
        return ["instance", class_name, fields]
    raise TypeError(
        f"Cannot save {where}: {kind.__module__}.{kind.__qualname__} is neither plain data nor "
        "one of fastmix's own classes. Use pickle for other objects."
    )


def _requests_of(model: BaseEstimator) -> dict[str, dict[str, bool | str | None]]:
    """Return the arguments of the calls such as ``set_fit_request`` that made a model's routing."""
    routing, matches = (
        model.get_metadata_routing(),
        map(_REQUEST_SETTER.fullmatch, dir(type(model))),
    )
    return {match[0]: dict(getattr(routing, match[1]).requests) for match in matches if match}


def _public_name(cls: type) -> str | None:
    for module in reversed(PUBLIC_MODULES):  # "fastmix" repeats some names of the others
        name = f"{module}.{cls.__name__}"
        if module in sys.modules and _public_class(name) is cls:
            return name
    return None


def _public_class(name: str) -> type | None:
    module_name, _, class_name = name.rpartition(".")
    if module_name not in PUBLIC_MODULES:
        return None
    module = import_module(module_name)
    found = getattr(module, class_name) if class_name in getattr(module, "__all__", ()) else None
    # Estimators and families have get_params.
    if isinstance(found, type) and (hasattr(found, "get_params") or name == _MONITOR):
        return found
    return None


def _is_family(name: str) -> bool:
    """Return whether a public class is a family, which its settings describe in full."""
    return name.startswith("fastmix.families.")


def _check_entries(archive: zipfile.ZipFile, file_size: int) -> None:
    """Refuse an archive whose arrays would take more memory than the file's size."""
    if f"{_HEADER}.npy" not in archive.namelist():
        raise ValueError("it has no fastmix header")
    entries = archive.infolist()
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ValueError("it is compressed, and fastmix.save does not compress")
    if sum(entry.file_size for entry in entries) > file_size:
        raise ValueError("its entries claim more bytes than it has")
    if archive.getinfo(f"{_HEADER}.npy").file_size > _MAX_HEADER_BYTES + 1024:
        raise ValueError(f"its header is over {_MAX_HEADER_BYTES >> 20} MB")


class _Reader:
    """Rebuilds a model from an open archive, reading each entry at most once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = {entry.filename: entry for entry in archive.infolist()}

    def model(self) -> BaseEstimator:
        header = json.loads(self._array(_HEADER).tobytes())
        if header["version"] > FORMAT_VERSION:
            raise _NewerFileError(
                f"its format is version {header['version']}, and this one reads up to "
                f"{FORMAT_VERSION}"
            )
        model = self._decode(header["model"])
        if not isinstance(model, BaseEstimator):
            raise ValueError("it holds no model")
        return model

    def _decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["list", list(items)]:
                return self._decode_all(items)
            case ["tuple", list(items)]:
                return tuple(self._decode_all(items))
            case ["dict", list(keys), list(values)]:
                return dict(zip(self._decode_all(keys), self._decode_all(values), strict=True))
            case ["deque", list(items), maxlen]:
                return deque(self._decode_all(items), maxlen)
            case ["range", start, stop, step]:
                return range(start, stop, step)
            case ["value", list(items)]:
                return scalars.from_parts(self._decode_all(items))
            case ["random_state", list(state)]:
                return _random_state(tuple(self._decode_all(state)))
            case ["array", name]:
                return self._array(name)
            case ["scalar", name]:
                return self._array(name)[()]
            case ["sparse", list(items), [int(n_rows), int(n_columns)]]:
                values, rows, columns = self._decode_all(items)  # SciPy checks the indices
                return sparse.coo_array((values, (rows, columns)), shape=(n_rows, n_columns))
            case ["objects", list(items), shape]:
                return np.fromiter(self._decode_all(items), dtype=object).reshape(shape)
            case ["instance", str(name), dict(fields)]:
                return _instance(name, {key: self._decode(item) for key, item in fields.items()})
        raise ValueError("its header holds an unknown kind of value")

    def _decode_all(self, nodes: list[Any]) -> list[Any]:
        return [self._decode(node) for node in nodes]

    def _array(self, name: str) -> np.ndarray:
        entry = self._unread.pop(f"{name}.npy")
        with self._archive.open(entry) as stream:
            # NumPy allocates whatever the entry's header declares, so check that first.
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in _ARRAY_KINDS:
                raise ValueError(f"{name} is not plain data")
            if math.prod(shape) * dtype.itemsize != entry.file_size - stream.tell():
                raise ValueError(f"{name} does not have the size that it declares")
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)


def _random_state(state: Any) -> np.random.RandomState:
    # NumPy checks neither the position in the key, and would read outside it, nor that the key
    # is not all zeros, from which it would never finish drawing.
    if not 0 <= state[2] <= 624 or not np.asarray(state[1], np.uint32)[1:].any():
        raise ValueError("its random state is invalid")
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


def _holds_a_fit(model: BaseEstimator) -> bool:
    if any(name.endswith("_") for name in vars(model)):
        return True
    return hasattr(model, "__sklearn_is_fitted__") and model.__sklearn_is_fitted__()


def _instance(name: str, state: dict[str, Any]) -> Any:
    cls = _public_class(name)
    if cls is None:
        if name.rpartition(".")[0] in PUBLIC_MODULES:
            raise _NewerFileError(f"this one has no model {name!r}")
        raise ValueError(f"{name!r} is not a fastmix class")
    if _is_family(name):
        return cls(**state)
    instance: Any = object.__new__(cls)
    requests = state.pop(_REQUESTS, {})
    getattr(instance, "__setstate__", instance.__dict__.update)(with_new_parameters(cls, state))
    if hasattr(instance, "_check_loaded") and _holds_a_fit(instance):
        instance._check_loaded()
    for setter, wishes in requests.items():
        if not _REQUEST_SETTER.fullmatch(setter):
            raise ValueError("its metadata requests are invalid")
        with config_context(enable_metadata_routing=True):
            getattr(instance, setter)(**wishes)
    return instance
