import os
import signal

from kernelgrove import InputError
from search_service.cli import options, output, remote
from search_service.logs import start_logging
from search_service.settings import revealed, settings_of


def worker(
    device: options.Device = None,
    url: options.Url = None,
    broker: options.Broker = None,
    label: options.Label = None,
    runners: options.Runners = None,
    allow_drift: options.AllowDrift = None,
    allow_incomplete_sandbox: options.AllowIncomplete = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Measure for a coordinator, on one device. SIGTERM lets it finish the jobs that it holds."""
    settings = settings_of(locals())
    if not (broker := revealed(settings.broker)):
        raise InputError("a worker needs the coordinator's broker: set --broker or KERNELGROVE_BROKER")
    start_logging(settings)
    from search_service.fleet.enlisting import enlist  # Imported here, so that the other commands do not wait.
    from workers.fleet.broker import celery_app, work
    from workers.fleet.link import Link

    app = celery_app(broker)
    with Link(*remote.address(settings)) as link:
        agent = enlist(link, settings.device, settings)
        signal.signal(signal.SIGTERM, lambda *_: agent.begin_draining())  # Until Celery takes it over.
        agent.start()
        output.print_json({"id": agent.id, "hardware": agent.hardware}) if as_json else output.say(
            f"Working as {agent.hardware}."
        )
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Celery writes there when it stops.
        work(app, agent)
