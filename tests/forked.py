"""The inside of `helpers.run`. It imports TensorFlow and starts none of its threads, so it can be forked."""

import atexit
import os
import runpy
import sys

from export.command import import_tensorflow

import_tensorflow()


def command(module, arguments, cwd, environment, logs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv[1:] = map(str, arguments)
    sys.addaudithook(end_at_the_network)
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()


def end_at_the_network(event, arguments):
    """Before anything is sent, and past any handler of errors. It sees Python's sockets, and not TensorFlow's own."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os.write(2, f"The command reached for the network: {arguments}\n".encode())
        os._exit(99)
