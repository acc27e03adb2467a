"""The compiled module. Each topic is a submodule, with its stub beside this one."""
