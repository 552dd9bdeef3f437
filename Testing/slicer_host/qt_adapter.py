"""The `qt` module for tests: real Qt 5 (PyQt5) under PythonQt's rules, which are derived from QMetaObject.

Where PythonQt fails silently or converts values implicitly, this adapter raises.
"""

import inspect
import traceback

import numpy as np
from PyQt5 import QtCore, QtGui, QtWidgets

slot_errors = []  # Slicer only logs what a slot raises; tests check that this stays empty
_proxies = {}  # one proxy for each object, which also keeps objects alive as Qt's ownership would
_WRAPPED = (QtCore.QObject, QtWidgets.QTableWidgetItem)


def wrap(value):
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    if isinstance(value, _WRAPPED):
        return _proxies.setdefault(id(value), Proxy(value))
    return value


def unwrap(value):
    """Return the PyQt5 object behind a proxy. Only tests may call this, to simulate user input."""
    if isinstance(value, np.generic):
        raise TypeError(f"PythonQt shows {type(value).__name__} wrongly: pass str, int or float")
    return value._object if isinstance(value, Proxy | ClassProxy) else value


def _reject_keywords(function):
    def call(*arguments, **keywords):
        if keywords:
            raise ValueError("PythonQt takes no keyword arguments")
        return wrap(function(*map(unwrap, arguments)))

    return call


def _wrap_slot(slot, argument_count):
    """Pass `slot` as many of the signal's `argument_count` arguments as it accepts, and record its exceptions."""
    if not (inspect.isfunction(slot) or inspect.ismethod(slot)):
        raise TypeError("PythonQt can connect this and never call it: use a function or a method")
    parameters = inspect.signature(slot).parameters.values()
    count = (
        argument_count
        if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters)
        else min(argument_count, len(parameters))
    )

    def run(*arguments):
        try:
            slot(*wrap(arguments[:count]))
        except Exception as error:
            slot_errors.append(error)
            traceback.print_exc()

    return run


class Proxy:
    def __init__(self, wrapped):
        object.__setattr__(self, "_object", wrapped)

    def _find_property(self, name):
        if not isinstance(self._object, QtCore.QObject) or name == "singleShot":  # QTimer's static method wins
            return None
        meta = self._object.metaObject()
        index = meta.indexOfProperty("objectName" if name == "name" else name)
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if qt_property := self._find_property(name):  # a property hides the getter of the same name
            return wrap(qt_property.read(self._object))
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._object, name)
        if isinstance(member, QtCore.pyqtBoundSignal):
            raise AttributeError(f"connect {name} by its signature: PythonQt's attribute form may never fire")
        return _reject_keywords(member) if callable(member) else member

    def __setattr__(self, name, value):
        qt_property = self._find_property(name)
        if not (qt_property and qt_property.isWritable() and qt_property.write(self._object, unwrap(value))):
            raise AttributeError(f"PythonQt would not set {name!r} to {value!r}")

    def connect(self, signature, slot):
        meta = self._object.metaObject()
        index = meta.indexOfSignal(bytes(QtCore.QMetaObject.normalizedSignature(signature)).decode())
        if index < 0:
            raise AttributeError(f"there is no signal {signature}, and PythonQt would only return False")
        getattr(self._object, signature.split("(")[0]).connect(_wrap_slot(slot, meta.method(index).parameterCount()))
        return True


class ClassProxy:
    """A Qt class that can be called but not subclassed."""

    def __init__(self, wrapped):
        self._object = wrapped

    def __call__(self, *arguments, **keywords):
        return _reject_keywords(self._object)(*arguments, **keywords)

    def __getattr__(self, name):
        member = getattr(self._object, name)
        return _reject_keywords(member) if inspect.isroutine(member) else member


def __getattr__(name):
    for module in (QtWidgets, QtGui, QtCore):
        if name.startswith("Q") and hasattr(module, name):
            return ClassProxy(getattr(module, name))
    raise AttributeError(name)
