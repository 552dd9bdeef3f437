"""The widgets. They follow PythonQt's rules: properties for getters, positional arguments, signals by signature."""
