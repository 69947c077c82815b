"""An OpenAI-compatible server on loopback that answers from a script."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish="stop", usage=(100, 50)):
    body = {"choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}]}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, body


def failure(status, message, code=None):
    return status, {"error": {"message": message, "code": code}}


def in_block(source, idea="An idea."):
    return f"{idea}\n\n```python\n{source}```\n"


def late(seconds, answer):
    def wait(prompt):
        time.sleep(seconds)
        return answer

    return wait


@contextlib.contextmanager
def scripted_server(*script):
    """Each step is a text, a (status, body) pair, or a function of the prompt. The last one repeats."""
    steps, lock = list(script), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                server.prompts.append(request["messages"][-1]["content"])
                server.formats.append(request.get("response_format"))
                server.keys.append(self.headers["Authorization"])
                step = steps.pop(0) if len(steps) > 1 else steps[0]
            step = step(request["messages"][-1]["content"]) if callable(step) else step
            self.answer(*(completion(step) if isinstance(step, str) else step))

        def do_GET(self):
            self.answer(200, {"data": [{"id": "scripted"}]})

        def answer(self, status, body):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After-Ms", "5")
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.prompts, server.keys, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
    server.formats = []
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
