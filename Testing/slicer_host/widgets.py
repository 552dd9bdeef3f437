"""Fakes of the CTK and qMRML widgets. Each exposes only members that the real header declares."""

from PyQt5 import QtCore, QtWidgets


def _create_property(value_type, name):
    return QtCore.pyqtProperty(
        value_type, lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )


def _embed_child(parent, child):
    layout = QtWidgets.QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.addWidget(child)
    return child


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    entered = False
    isEntered = QtCore.pyqtProperty(bool, lambda self: self.entered)


class qMRMLSortFilterProxyModel(QtCore.QObject):
    def __init__(self, on_changed):
        super().__init__()
        self._hidden, self._changed = [], on_changed

    def _hide(self, ids):
        self._hidden = ids
        self._changed()

    hiddenNodeIDs = QtCore.pyqtProperty("QStringList", lambda self: self._hidden, _hide)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeIDChanged = QtCore.pyqtSignal(str)
    nodeTypes = _create_property("QStringList", "_types")
    showChildNodeTypes = _create_property(bool, "_children")
    noneEnabled = _create_property(bool, "_none")
    noneDisplay = _create_property(str, "_none_text")
    addEnabled = _create_property(bool, "_add")
    removeEnabled = _create_property(bool, "_remove")

    def __init__(self):
        super().__init__()
        self._types, self._children, self._none, self._none_text = [], True, False, "None"
        self._add = self._remove = True
        self._attributes, self._scene, self._current, self._nodes = {}, None, None, []
        self._filter = qMRMLSortFilterProxyModel(self._update_from_scene)
        self._box = _embed_child(self, QtWidgets.QComboBox())
        self._box.activated.connect(lambda index: self.setCurrentNode(self._nodes[index]))

    def addAttribute(self, nodeType, attributeName, attributeValue):
        self._attributes[nodeType] = (attributeName, attributeValue)

    def setMRMLScene(self, scene):
        if self._scene is not None:
            for tag in self._tags:
                self._scene.RemoveObserver(tag)
        self._scene = scene
        if scene is not None:
            events = (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent)
            self._tags = [scene.AddObserver(event, self._update_from_scene) for event in events]
        self.setCurrentNode(self._current)

    def currentNode(self):
        return self._current

    def nodeCount(self):
        return len(self._list_nodes())

    def nodeFromIndex(self, index):
        return self._list_nodes()[index]

    def sortFilterProxyModel(self):
        return self._filter

    def setCurrentNode(self, node):
        self._nodes = [None] * self._none + self._list_nodes()
        previous, self._current = self._current, node if node in self._nodes else next(iter(self._nodes), None)
        self._box.clear()
        self._box.addItems([self._none_text if node is None else node.GetName() for node in self._nodes])
        if self._nodes:
            self._box.setCurrentIndex(self._nodes.index(self._current))
        if previous is not self._current:
            self.currentNodeIDChanged.emit(self._current.GetID() if self._current else "")

    def _update_from_scene(self, *_):
        if not self._scene.IsBatchProcessing():
            self.setCurrentNode(self._current)

    def _list_nodes(self):
        nodes = (
            [node for node_class in self._types for node in self._scene.GetNodesByClass(node_class)]
            if self._scene
            else []
        )
        return [node for node in dict.fromkeys(nodes) if self._is_accepted(node)]

    def _is_accepted(self, node):
        name, value = self._attributes.get(node.GetClassName(), (None, None))
        return (
            not node.GetHideFromEditors()
            and node.GetID() not in self._filter._hidden
            and (self._children or node.GetClassName() in self._types)
            and (name is None or node.GetAttribute(name) == value)
        )


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    contentsCollapsed = QtCore.pyqtSignal(bool)

    def __init__(self):
        super().__init__()
        self._text, self._collapsed = "", False

    def _set(self, text, collapsed):
        self._text, self._collapsed = text, collapsed
        self.setTitle(("► " if collapsed else "▼ ") + text)
        self.setFlat(collapsed)
        self.setMaximumHeight(self.fontMetrics().height() + 4 if collapsed else QtWidgets.QWIDGETSIZE_MAX)
        self.contentsCollapsed.emit(collapsed)

    collapsedHeight = _create_property(int, "_below")
    text = QtCore.pyqtProperty(str, lambda self: self._text, lambda self, text: self._set(text, self._collapsed))
    collapsed = QtCore.pyqtProperty(bool, lambda self: self._collapsed, lambda self, on: self._set(self._text, on))


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs = 0x001
    currentPathChanged = QtCore.pyqtSignal(str)
    filters = _create_property(int, "_kinds")
    nameFilters = _create_property("QStringList", "_filters")
    currentPath = QtCore.pyqtProperty(str, lambda self: self._line.text(), lambda self, path: self._line.setText(path))

    def __init__(self):
        super().__init__()
        self._filters, self._line = [], _embed_child(self, QtWidgets.QLineEdit())
        self._line.textChanged.connect(self.currentPathChanged)
