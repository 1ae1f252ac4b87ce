"""Real gateways, whose kernels' environment lacks our package."""

import asyncio
import random
import ssl
import threading

import pytest
import trustme

from kernel_agent import KernelAgentError, Session
from kernel_agent.config.settings import GatewaySettings
from kernel_agent.kernels.gateway_api import GatewayApi
from tests.gateways import TOKEN, Gateway, Proxy, free_port
from tests.scripted import run, say
from tests.support import cells, cli, ours, wait_for

pytestmark = pytest.mark.xdist_group("gateways")


@pytest.fixture(scope="module", params=["kernelgateway", "server"])
def gateway(request, tmp_path_factory):
    with Gateway(request.param, tmp_path_factory.mktemp(request.param)) as running:
        yield running


@pytest.fixture
def proxy(gateway):
    proxy = Proxy(gateway.port)
    proxy.url = f"http://127.0.0.1:{proxy.port}/user/team"
    yield proxy
    proxy.close()


def connect(url, **options):
    return Session("s.ipynb", gateway=url, gateway_token=TOKEN, **options)


def test_rt_and_the_bridge_work_with_nothing_of_ours_installed(gateway, work, model):
    model.script(
        run("import importlib.util; importlib.util.find_spec('kernel_agent') is None"),
        run("rt.write('made.txt', input('What? ') + rt.ask('More?'));"),
        run("while True: pass", timeout_s=0.5),
        run("print('x' * 3_500_000, 'end')"),
        run("for n in range(3500): display(n)\n1/0"),
        run("import os; os._exit(1)"),
        run("rt.read('made.txt')"),
        say("Done."),
    )
    with connect(gateway.url, on_question=lambda question: question.text) as session:
        session.ask("Go.")

    told = [request.last for request in model.requests[1:]]
    expected = ["True", "", "Variables are kept", "end", "ZeroDivision", "died", "What? More?"]
    assert [word in text for word, text in zip(expected, told, strict=True)] == [True] * 7
    assert ((gateway.disk / "made.txt").exists(), (work / "made.txt").exists()) == (True, False)
    assert gateway.kernels() == []
    assert TOKEN not in session.path.read_text()


def test_files_go_up_and_come_down_in_pieces(gateway, proxy, work, model):
    def lose_the_first_kernel(data):
        if b"/channels" in data:
            proxy.on_request = lambda data: data
            for kernel in gateway.kernels():
                gateway.http.delete(f"api/kernels/{kernel}")
        return data

    proxy.on_request = lose_the_first_kernel
    big = random.Random(0).randbytes(12_000_000)
    (work / "in" / "deep").mkdir(parents=True)
    (work / "in" / "deep" / "big.bin").write_bytes(big)
    (work / "in" / "empty").touch()
    model.script(
        run("import shutil; shutil.copytree('in', 'out'); rt.cd('in/deep')"), say("Copied.")
    )
    pasted = f"{proxy.url}/lab?token={TOKEN}"
    wanted = "--download", "out", "--download", f"{gateway.disk}/[io][nu]*/empty"
    done = cli("ask", "Copy.", "--gateway", pasted, "--upload", "in", *wanted)

    assert (done.returncode, done.stdout) == (0, "Copied.\n"), done.stderr
    assert (work / "out" / "deep" / "big.bin").read_bytes() == big
    assert (work / "out" / "empty").read_bytes() == b""
    assert not (work / "empty").exists()  # Two files of one name keep their folders.


def test_a_dropped_websocket_neither_loses_a_cell_nor_runs_it_twice(gateway, proxy, work, model):
    def cut_during(name, *, drop_replies):
        def cut():
            wait_for((gateway.disk / name).exists)
            if drop_replies:
                proxy.drop_replies = True  # What the cell sends from now on is lost on its way.
            else:
                proxy.drop()
            (gateway.disk / f"{name}-go").touch()
            if drop_replies:
                wait_for(lambda: b"execute_reply" in proxy.lost)
                proxy.drop()

        threading.Thread(target=cut, daemon=True).start()
        return run(
            f"runs.append('{name}'); open('{name}', 'w').close()\n"
            f"while not os.path.exists('{name}-go'): time.sleep(0.01)\n"
            "print('after')"
        )

    def lose_the_request(data):
        if len(data) < 3000:
            return data
        proxy.on_request = lambda data: data
        proxy.drop()
        return b""

    def before_sending(request):
        proxy.on_request = lose_the_request
        return run(f"runs.append('c')  # {'padding ' * 500}")

    def answer_late(question):
        proxy.drop()
        asked.append(question)
        return "d"

    asked = []
    model.script(
        run("import os, time; runs = []"),
        lambda _: cut_during("a", drop_replies=False),
        lambda _: cut_during("b", drop_replies=True),
        before_sending,
        run("runs.append(input())"),
        run("runs"),
        say("Done."),
    )
    with connect(proxy.url, on_question=answer_late) as session:
        session.ask("Go.")

    assert (model.requests[-1].last, len(asked)) == ("['a', 'b', 'c', 'd']", 1)
    assert [ours(cell)["status"] for cell in cells("s.ipynb")] == ["ok"] * 6
    assert "output may be missing" in model.requests[3].last


def test_headers_start_parameters_and_keepalive(gateway, proxy, work, model, configure):
    configure(
        "[gateway]\nkeepalive = 0.1\nheaders = { X-Team = 'blue' }\n"
        "[kernel]\nenv = { KERNEL_IMAGE = 'big' }"
    )
    with connect(proxy.url) as session:
        image = session.run("import os; os.environ.get('KERNEL_IMAGE')").text
        pings = []
        proxy.on_request = lambda data: pings.append(data[0] == 0x89) or data
        wait_for(lambda: sum(pings) >= 2)
    assert proxy.seen.count(b"X-Team: blue") >= 3
    assert image == "'big'" or gateway.kind == "server"  # Jupyter Server ignores `env`.


def test_a_culled_kernel_is_replaced_and_the_model_is_told(gateway, work, model):
    def cull(request):
        gateway.http.delete(f"api/kernels/{gateway.kernels()[0]}")
        return run("1 + 1")

    model.script(run("x = open"), cull, say("Done."))
    with connect(gateway.url) as session:
        session.ask("Go.")
    assert model.requests[-1].last.startswith("2\n[This ran in a new kernel")
    assert gateway.kernels() == []


def test_a_borrowed_kernel_is_left_running_and_never_replaced(gateway, work, model):
    kernel_id = gateway.http.post("api/kernels", json={}).json()["id"]
    with connect(gateway.url, kernel_id=kernel_id) as session:
        session.run("theirs = 7")
    with connect(gateway.url, kernel_id=kernel_id) as session:
        assert session.run("theirs").text == "7"
        gateway.http.delete(f"api/kernels/{kernel_id}")
        with pytest.raises(KernelAgentError, match="has no kernel"):
            session.run("theirs")
    assert gateway.kernels() == []


@pytest.mark.parametrize("page", ["/lab", "/lab/tree/lab/a.ipynb", "/notebooks/a.ipynb?x=1"])
def test_the_address_of_a_page_leads_to_its_server(gateway, page):
    async def find():
        api = GatewayApi(GatewaySettings(url=gateway.url + page, token=TOKEN))
        try:
            return await api.exists("api/kernelspecs"), api.label
        finally:
            await api.aclose()

    assert asyncio.run(find()) == (True, gateway.url)


def test_wrong_gateway_settings_are_named(gateway, work):
    cases = [
        ({"gateway_token": "wrong"}, "refused the token"),
        ({"gateway": gateway.url + "s"}, "Check the URL"),
        ({"gateway": f"http://127.0.0.1:{gateway.port}/hub/home"}, "/user/NAME"),
        ({"gateway": f"http://127.0.0.1:{free_port()}"}, "Cannot reach"),
        ({"gateway": "localhost"}, "must be a URL"),
        ({"kernel": "nope"}, "no kernel named `nope`"),
        ({"kernel": "ir"}, "runs R"),
    ]
    for options, cause in cases:
        with (
            pytest.raises(KernelAgentError, match=cause),
            Session(**{"gateway": gateway.url, "gateway_token": TOKEN} | options) as session,
        ):
            session.run("1")
    assert gateway.kernels() == []


def test_tls_and_a_gateway_that_is_restarted_during_a_cell(tmp_path, work, model, configure):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "s.pem"
    )
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c.pem")
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "c.pem")
    files = {"certfile": "s.pem", "keyfile": "s.pem", "client_ca": "ca.pem"}
    flags = [f"--KernelGatewayApp.{key}={tmp_path / name}" for key, name in files.items()]

    with Gateway("kernelgateway", tmp_path, *flags, scheme="https", verify=context) as gateway:
        with pytest.raises(KernelAgentError, match="ca_bundle"), connect(gateway.url) as session:
            session.run("1")

        def restart():
            runs = gateway.disk / "runs"
            wait_for(lambda: runs.exists() and runs.read_text())
            gateway.stop()
            gateway.start()

        configure(f"[gateway]\nca_bundle = '{tmp_path}/ca.pem'\nclient_cert = '{tmp_path}/c.pem'")
        restarting = threading.Thread(target=restart)
        restarting.start()
        slow = "import time\nwith open('runs', 'a') as f: f.write('x')\ntime.sleep(600)"
        model.script(run(slow), run("open('runs').read()"), say("Done."))
        with connect(gateway.url) as session:
            session.ask("Go.")
        restarting.join()
    assert "The kernel died" in model.requests[1].last
    assert model.requests[2].last == "'x'"


def test_an_undo_that_loses_the_gateway_fails_and_can_be_tried_again(
    proxy, work, model, configure, tmp_path
):
    def refuse(data):
        raise OSError

    def cut_off():
        wait_for(begun.exists)
        proxy.on_request = refuse
        proxy.drop()

    configure("[gateway]\nreconnect_timeout = 0.5\n[checkpoint]\nenabled = false")
    begun, done = tmp_path / "begun", tmp_path / "done"
    waits = f"""import os, time
def wait_before_restoring():
    if 'history.restore' in str(get_ipython().kernel.get_parent()['metadata']):
        open({str(begun)!r}, 'w').close()
        while not os.path.exists({str(done)!r}): time.sleep(0.01)
get_ipython().events.register('pre_execute', wait_before_restoring)
x = 1"""
    with connect(proxy.url, mode="auto") as session:
        for prompt, code in (("One.", waits), ("Two.", "x = 2")):
            model.script(run(code), say("Done."))
            session.ask(prompt)
        (thread := threading.Thread(target=cut_off)).start()
        with pytest.raises(KernelAgentError, match="It is not known whether they changed"):
            session.undo()
        thread.join()
        proxy.on_request = lambda data: data
        done.touch()
        undone = session.undo()
        assert (undone.prompt, undone.variables, session.run("x").text) == ("Two.", ("x",), "1")
