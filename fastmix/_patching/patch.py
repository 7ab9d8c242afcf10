"""Turning the patch on and off.

Every patched process imports this as it starts, so it loads only a little of the standard library.
"""

import os
import sys
from contextlib import ExitStack
from functools import partial

from fastmix import _unedited
from fastmix._patching import PACKAGES, finders, workers

_MODULES_OF_MODELS = ("fastmix.mixture", "fastmix.hmm", "fastmix.vhmm")
_undo: ExitStack | None = None  # while the patch is on: the steps that take it off


def patch(*, search: bool | None = None) -> None:
    """Make ``sklearn.mixture`` and ``hmmlearn`` resolve to fastmix.

    It works where hmmlearn is not installed, and in the worker processes that start afterwards.
    Pickles of those libraries' models then load as fastmix's.

    Call it before importing the code that uses them: a class that a ``from ... import`` has
    already bound to a name stays what it was.

    Parameters
    ----------
    search : bool, optional
        With False, every drop-in estimator fits as it would with ``search=False``, in worker
        processes too. By default the search is on, unless an earlier call or
        ``fastmix run --no-search`` has turned it off. That is all that a second call can change.

    See Also
    --------
    unpatch : Undo this.
    convert : Convert one fitted model, without patching.

    Examples
    --------
    >>> import fastmix
    >>> fastmix.patch()
    >>> from sklearn.mixture import GaussianMixture
    >>> GaussianMixture is fastmix.GaussianMixture
    True
    >>> fastmix.unpatch()
    """
    global _undo
    if search not in (None, True, False):
        raise ValueError(f"search must be True or False, not {search!r}.")
    with ExitStack() as undo:
        if _undo is None:
            _start(undo)
        if search is not None:
            _unedited.allows_search = bool(search)
        workers.enable(search=_unedited.allows_search)
        _undo = _undo or undo.pop_all()


def unpatch() -> None:
    """Undo `patch`. Without the patch, it does nothing.

    Models that were made or loaded meanwhile remain fastmix's, as do the classes that a
    ``from ... import`` has bound to names.
    """
    global _undo
    if _undo is not None:
        undo, _undo = _undo, None
        undo.close()


def patch_as_inherited() -> None:
    """Patch a new process, with the options that its environment holds."""
    patch(search=workers.inherited_search())
    if workers.RECORDS in os.environ:  # for good, and for a program that imports fastmix itself too
        record = partial(_record_fits, os.environ[workers.RECORDS])
        sys.meta_path[:0] = [finders.OnImport(name, record) for name in _MODULES_OF_MODELS]


def _record_fits(folder: str, module_name: str) -> None:
    from fastmix._patching.comparison.recorder import record_fits

    record_fits(folder, module_name)


def _start(undo: ExitStack) -> None:
    undo.callback(workers.disable)
    undo.callback(setattr, _unedited, "allows_search", True)
    finders.install(finders.HmmlearnMetadata(), undo)
    for package in PACKAGES:
        if package in sys.modules:
            _redirect(package, undo)
        else:
            finders.install(finders.OnImport(package, _redirect_late), undo)


def _redirect(package: str, undo: ExitStack) -> None:
    from fastmix._patching.redirect import redirect

    redirect(package, undo)


def _redirect_late(package: str) -> None:
    assert _undo is not None, "unpatch() removes the finders"
    _redirect(package, _undo)
