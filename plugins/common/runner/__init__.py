"""The process around each job. Standard library only.

A job that succeeds loads `main`, `job`, `seat`, `disk`, `removal` and `clerk_client`. Those use the built-in `posix`,
`_signal`, `_socket` and `_ctypes`: importing their usual fronts would take longer than all else that they do.
"""
