"""Serve a model over HTTP, with OpenAI's API."""

import argparse
import os
from contextlib import closing
from functools import partial
from pathlib import Path

import llamaranth
from llamaranth.commands import options
from llamaranth.server import limits
from model_tools.cli.command import at_least
from model_tools.cli.model_flags import add_model_arguments, model_from_arguments
from model_tools.errors import InputError

_KEY_VARIABLE = "LLAMARANTH_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    options.add_speculation(parser, default=True)
    options.add_backend(parser)
    group = parser.add_argument_group("the server")
    group.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    group.add_argument(
        "--http-port",
        metavar="N",
        type=at_least(0),
        default=8000,
        help="0 takes a free one (default: %(default)s)",
    )
    group.add_argument(
        "--api-key", metavar="KEY", help=f"require this bearer token (default: ${_KEY_VARIABLE})"
    )
    group.add_argument(
        "--cors-origin",
        metavar="ORIGIN",
        action="append",
        default=[],
        help="let web pages from this origin call the server; may repeat (default: none)",
    )
    group.add_argument("--name", help="the model's id (default: the last part of MODEL)")
    group.add_argument(
        "--queue",
        metavar="N",
        type=at_least(0),
        default=limits.DEFAULT_QUEUE,
        help="requests that may wait for the device (default: %(default)s)",
    )
    group.add_argument(
        "--max-request-bytes",
        metavar="N",
        type=at_least(1),
        default=limits.DEFAULT_REQUEST_BYTES,
        help="the largest body (default: %(default)s)",
    )
    options.add_max_tokens(parser, 512)
    options.add_temperature(parser)
    options.add_shortlist(parser)
    options.add_penalties(parser)
    parser.epilog = "--max-tokens and the sampling flags apply to requests that give none."


def main(args: argparse.Namespace) -> None:
    from ipaddress import ip_address

    from llamaranth.server.access import browser_origin
    from llamaranth.server.app import Service
    from llamaranth.server.hosting import Server, listen, url
    from llamaranth.server.prompts import served_tokenizer
    from llamaranth.server.worker import Worker
    from llamaranth.settings import Settings

    key = os.environ.get(_KEY_VARIABLE) if args.api_key is None else args.api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
        raise InputError(
            f"--api-key or {_KEY_VARIABLE} must be printable ASCII, with no spaces, and not empty. "
            "Give another, or leave both out."
        )
    origins = [browser_origin(origin) for origin in args.cors_origin]
    defaults = Settings(**options.generation_options(args))

    with listen(args.host, args.http_port) as listener:
        model = model_from_arguments(args)
        served_tokenizer(model)  # Refused before the device opens, which can take minutes.
        options.say_unused_sampling(model, args)
        typed = args.model or "bundled"
        names = [args.name or Path(os.path.abspath(typed)).name, typed]
        with closing(Worker(partial(_open_device, model, args), queue=args.queue)) as worker:
            service = Service(
                model,
                worker,
                names=names,
                defaults=defaults,
                api_key=key,
                max_request_bytes=args.max_request_bytes,
                cors_origins=origins,
            )
            if key is None and not ip_address(listener.getsockname()[0]).is_loopback:
                options.say("warning: anyone who can reach this address may use it. Set --api-key.")
            options.say(f"Serving {names[0]} on {args.backend} at {url(listener)}/v1")
            options.say(f"Chat in a browser at {url(listener)}/")
            Server(service.app, on_shutdown=worker.stop).run([listener])


def _open_device(model: "llamaranth.Model", args: argparse.Namespace) -> "llamaranth.Device":
    """With every weight read, so that the model's file may change from now on."""
    device = llamaranth.open_device(model, args.backend, board=args.board, port=args.port)
    if args.backend == "reference":  # It reads each weight when it first needs it.
        device.generate([0], max_tokens=1).finish()
    return device
