"""A Slicer test host that runs without the desktop application.

The scene, module logics and displayable managers are Slicer's own C++, from slicer-core. Qt is real, behind an
adapter that enforces PythonQt's rules. The application object and the CTK and qMRML widgets are fakes.
"""
