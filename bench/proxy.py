"""A proxy on the loopback that makes a server seem far away. It delays bytes, but any number may be under way."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

ROUND_TRIP = 0.020

# Each chunk with the time at which it is due. An empty one is the end.
Line = SimpleQueue[tuple[float, bytes]]


def receive(sender: socket.socket, line: Line) -> None:
    with suppress(OSError):
        while chunk := sender.recv(1 << 18):
            line.put((time.monotonic() + ROUND_TRIP / 2, chunk))
    line.put((time.monotonic() + ROUND_TRIP / 2, b""))


def deliver(line: Line, receiver: socket.socket) -> None:
    with suppress(OSError):
        while True:
            due, chunk = line.get()
            time.sleep(max(0, due - time.monotonic()))
            if not chunk:
                return receiver.shutdown(socket.SHUT_WR)
            receiver.sendall(chunk)


def relay(client: socket.socket, port: int) -> None:
    # The loopback has answered TCP's handshake at once.
    time.sleep(ROUND_TRIP)
    with socket.create_connection(("127.0.0.1", port)) as server:
        # Threads, since an event loop's timers are up to a millisecond late.
        threads = []
        for sender, receiver in (client, server), (server, client):
            receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line = Line()
            threads.append(threading.Thread(target=receive, args=(sender, line), daemon=True))
            threads.append(threading.Thread(target=deliver, args=(line, receiver), daemon=True))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


@contextmanager
def delaying(port: int) -> Iterator[int]:
    """Gives the port that leads to this one."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            relay(self.request, port)

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()
