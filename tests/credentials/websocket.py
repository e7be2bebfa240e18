"""Usage: websocket.py URL TOKEN. Sends one message over a WebSocket, and prints the answer."""

import http.client
import sys
import urllib.request
from urllib.parse import urlsplit


def connect(address: str) -> http.client.HTTPConnection:
    url = urlsplit(address)
    if url.scheme == "http":
        return http.client.HTTPConnection(url.netloc, timeout=20)
    if url.hostname == "localhost":
        return http.client.HTTPSConnection(url.netloc, timeout=20)
    connection = http.client.HTTPSConnection(urlsplit(urllib.request.getproxies()["https"]).netloc, timeout=20)
    connection.set_tunnel(url.netloc, 443)
    return connection


def main(address: str, token: str) -> None:
    connection = connect(address)
    headers = {"Authorization": f"Bearer {token}", "Upgrade": "websocket", "Connection": "Upgrade"}
    headers |= {"Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Version": "13"}
    connection.request("GET", urlsplit(address).path, headers=headers)
    response = connection.getresponse()
    if response.status != 101:
        sys.exit(f"status {response.status}")
    # A final text frame of five bytes, with a mask of zeros.
    connection.sock.sendall(b"\x81\x85\0\0\0\0hello")
    size = response.fp.read(2)[1]
    print(response.fp.read(size).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
