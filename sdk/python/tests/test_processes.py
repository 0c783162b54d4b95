"""Signals and forks."""

import signal

import pytest

from conftest import DEADLINE, eventually

AGENTS = {
    "sync": """
        client = Client()

        @client.serve(name)
        def handle(payload, attempt):
            print("started")
            while not attempt.wait_cancelled(0.02):
                if client.shared_log(name).head():
                    return "finished"
            print(attempt.stop_reason)

        client.run()
        print("drained")
    """,
    "async": """
        client = AsyncClient()

        @client.serve(name)
        async def handle(payload, attempt):
            print("started")
            try:
                await anext(client.shared_log(name).follow())
            except asyncio.CancelledError:
                print(attempt.stop_reason)
                raise
            return "finished"

        asyncio.run(client.run())
        print("drained")
    """,
}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("mode", AGENTS)
def test_a_signal_drains(client, script, name, mode, number):
    agent = script(AGENTS[mode])
    running = client.submit(name, 1)
    assert agent.line() == "started"
    waiting = client.submit(name, 2)
    agent.process.send_signal(number)
    client.shared_log(name).append("go on")
    assert running.result(DEADLINE) == "finished"
    assert list(iter(agent.line, None))[-1] == "drained"
    assert agent.wait() == 0
    assert waiting.status().history == []


@pytest.mark.parametrize("mode", AGENTS)
def test_a_second_signal_hands_the_task_back_uncharged(client, script, name, mode):
    agent = script(AGENTS[mode].replace("serve(name)", "serve(name, drain_timeout='1h')"))
    task = client.submit(name, 1)
    assert agent.line() == "started"
    agent.process.send_signal(signal.SIGTERM)
    agent.process.send_signal(signal.SIGINT)
    assert list(iter(agent.line, None)) == ["shutdown", "drained"]
    assert (task.status().state, task.status().attempts) == ("queued", 0)


@pytest.mark.parametrize("run", ["Client().worker(name, kill).run()", "asyncio.run(run_two())"])
def test_a_signal_that_reaches_another_thread_drains_every_worker(client, script, name, run):
    agent = script(f"""
        import signal, threading

        def kill(_):
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        async def run_two():
            await asyncio.gather(*(AsyncClient().worker(name, kill).run() for _ in range(2)))

        {run}
    """)
    client.submit_and_wait(name, None, timeout=DEADLINE)
    assert agent.wait() == 0


# Each child lives until the test closes the standard input that it inherits.
@pytest.mark.parametrize(
    "start_child",
    [
        "os.fork() or (os.read(0, 1), os._exit(0))",
        "__import__('subprocess').Popen(['cat'], close_fds=False)",
    ],
)
def test_a_child_does_not_hide_its_parents_death(client, script, name, start_child):
    agent = script(f"""
        def handle(payload, attempt):
            with client.lease(name, ttl="1h"):
                {start_child}
                print("started")
                attempt.wait_cancelled()

        client = Client()
        client.worker(name, handle, lease="1h").run()
    """)
    task = client.submit(name, None)
    assert agent.line() == "started"
    agent.process.kill()
    eventually(lambda: task.status().state == "queued")
    eventually(lambda: not client.lease(name).status().holders)


def test_a_forked_child_can_use_the_client_and_leaves_its_parent_alone(script):
    agent = script("""
        client = Client()
        with client.worker(name, lambda n: n + 1), client.lease(name) as lease:
            if not os.fork():
                print(client.submit_and_wait(name, 1))
                sys.exit()
            os.wait()
            lease.put("still", "mine")
            print(client.submit_and_wait(name, 2))
    """)
    assert list(iter(agent.line, None)) == ["2", "3"]
    assert agent.wait() == 0


def test_a_forked_child_still_dies_of_sigterm(client, script, name):
    script("""
        def handle(payload):
            reader, writer = os.pipe()
            if not (child := os.fork()):
                os.write(writer, b"!")
                while os.read(0, 1): pass
                os._exit(0)
            os.read(reader, 1)
            os.kill(child, 15)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        Client().worker(name, handle).run()
    """)
    assert client.submit_and_wait(name, None, timeout=DEADLINE) == -signal.SIGTERM
