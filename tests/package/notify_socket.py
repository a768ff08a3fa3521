"""Stands in for systemd's NOTIFY_SOCKET: prints what arrives at the given path."""

import os
import socket
import sys

os.umask(0)
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
    listener.bind(sys.argv[1])
    while True:
        print(listener.recv(4096).decode().strip(), flush=True)
