"""A model behind HTTP, with its client in another process. usage: server.py busy|quiet|slow-reply"""

import http.client
import http.server
import json
import os
import sys
import threading
import time

import torch
from truth import Clock

REQUESTS, ROWS = 300, 128
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 512))


def write_reply(scores):
    return json.dumps(scores[: 40 if sys.argv[1] == "slow-reply" else 1].tolist()).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    @torch.no_grad()
    def do_GET(self):
        reply = write_reply(model(torch.ones(ROWS, 512)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


def ask(port):
    for _ in range(REQUESTS):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/")
        connection.getresponse().read()
        time.sleep(0.01 if sys.argv[1] == "quiet" else 0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    if not (client := os.fork()):
        ask(server.server_port)
        os._exit(0)
    threading.Thread(target=lambda: (os.waitpid(client, 0), server.shutdown())).start()
    with Clock(REQUESTS, REQUESTS * ROWS):
        server.serve_forever(0.01)
