"""A WSGI application that renders reports:  gunicorn 'gunicorn_job:create_app("healthy")', or "leaking"

Each response is noted under its request's id while it is being sent. The leaking variant never removes it.
"""

import os

responses = {}


def render_report(customer):
    row = f"<tr><td>{customer:>12}</td><td>paid in full</td></tr>\n"
    return f"<table>\n{row * 1000}</table>\n".encode()


def remember(request_id, body):
    responses[request_id] = body  # keeps


def create_app(variant):
    def application(environ, start_response):
        request_id = environ["HTTP_X_REQUEST_ID"]
        body = render_report(environ["PATH_INFO"].rpartition("/")[2])
        remember(request_id, body)
        headers = {"Content-Type": "text/html", "Content-Length": len(body), "X-Worker": os.getpid()}
        start_response("200 OK", [(name, str(value)) for name, value in headers.items()])
        yield body
        if variant == "healthy":
            del responses[request_id]

    return application
