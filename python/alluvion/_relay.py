"""The command that the program runs as the source of a caller's data.

It hands its standard output and the bookmark to the caller, who writes the data. It exits with 0 only on the caller's
word that the data is whole, so a caller that fails or is killed deletes nothing.
"""

import json
import os
import socket
import sys


def main(caller: int) -> int:
    own, theirs = socket.socketpair()
    socket.send_fds(socket.socket(fileno=caller), [b"."], [sys.stdout.fileno(), theirs.fileno()])
    theirs.close()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    own.sendall(
        json.dumps([os.environ.get("ALLUVION_CURSOR"), os.environ.get("ALLUVION_CURSOR_TYPE")]).encode() + b"\n"
    )
    return 0 if own.makefile().readline() == "whole\n" else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
