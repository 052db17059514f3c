"""Four people, two servers and one Postgres; and the page behind a proxy."""

import random
import shutil
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Barrier

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.labels import draw_weekly_plan
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.review import start_in_background
from tests.review.projects import RIGHT, judged_store
from tests.support.servers import free_port, free_ports, is_listening, wait_until
from tests.support.tabs import chromium_tab, firefox_tab

pytestmark = pytest.mark.services

EACH = 6
KEY = "#answer [name=key]"
PROXY = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    location / {{ proxy_pass {page}; proxy_set_header Host $host; proxy_set_header X-Forwarded-Proto https; }}
  }}
}}
"""


@contextmanager
def serving(command, port, folder):
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port), "the server")
            yield server
        finally:
            server.kill()


def give_name(tab, name):
    tab.wait_for("[name=name]", "name")
    tab.evaluate('document.querySelector("[name=name]").value = ""')
    tab.click("[name=name]")
    tab.type(f"{name}\n")


def label_one(tab, draw, done):
    """Gives the row's id, and the verdict and note that were meant for it."""
    key, note = tab.wait_for(KEY), f"note {draw.randrange(1000)}"
    verdict = "pass" if RIGHT in tab.read(".answer blockquote", "innerText") else "fail"
    tab.click("[name=note]")
    tab.type(note)
    if draw.random() < 0.5:
        tab.reload()
        assert (tab.wait_for(KEY), tab.read("[name=note]")) == (key, note)
    tab.click(f".choices [value={verdict}]", times=2)
    tab.wait_for(".progress", "innerText", f"· {done + 1} done")
    return key, verdict, note


@pytest.mark.parametrize("open_tab", [chromium_tab, firefox_tab])
def test_four_labellers_on_two_servers_never_share_a_row(make_store, postgres_url, open_tab):
    store = judged_store(make_store, storage=f'state_url = "{postgres_url}"')
    draw_weekly_plan(store, 4 * EACH + 4)
    ports, restart = free_ports(2), Barrier(5, timeout=400)

    def work(number):
        draw, meant, name = random.Random(number), [], f"person {number}"
        with open_tab(f"http://127.0.0.1:{ports[number % 2]}/name") as tab:
            give_name(tab, name)
            for done in range(EACH):
                if done == EACH // 2:
                    on_screen = tab.wait_for(KEY)
                    restart.wait()
                    restart.wait()
                    tab.reload()
                    assert tab.wait_for(KEY) == on_screen
                meant.append((name, *label_one(tab, draw, done)))
        return meant

    def give_up_on_a_fault(done):
        if done.exception():
            traceback.print_exception(done.exception())
            restart.abort()

    def start(port):
        command = [sys.executable, "-m", "evalchef_pipelines", "review", "--port", str(port)]
        return stack.enter_context(serving(command, port, store.project.root))

    with ExitStack() as stack, ThreadPoolExecutor(4) as people:
        servers = [start(port) for port in ports]
        working = [people.submit(work, number) for number in range(4)]
        for one in working:
            one.add_done_callback(give_up_on_a_fault)
        restart.wait()
        for server, port in zip(servers, ports, strict=True):
            server.kill()
            server.wait()
            start(port)
        restart.wait()
        meant = [label for one in working for label in one.result()]

    assert len({key for _, key, *_ in meant}) == 4 * EACH
    assert sorted(all_labels(store).select("labeller", "label_id", "verdict", "note").rows()) == sorted(meant)


def test_the_page_works_behind_a_tls_proxy(store, tmp_path):
    draw_weekly_plan(store)
    certificate = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=localhost"
    subprocess.run(certificate.split(), cwd=tmp_path, check=True, capture_output=True)
    with start_in_background(evalchef.open(store.project.root), 0, names=["localhost"]) as link:
        port, (page, query) = free_port(), link.split("/?")
        (tmp_path / "nginx.conf").write_text(PROXY.format(port=port, page=page))
        nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        address = f"https://localhost:{port}/"
        with serving(nginx, port, tmp_path), chromium_tab(f"{address}?{query}", ignore_https_errors=True) as tab:
            tab.page.get_by_role("link", name="Label 40 rows").click()
            give_name(tab, "remote")
            meant = label_one(tab, random.Random(0), 0)
            assert tab.page.url == f"{address}label"
            assert [cookie["secure"] for cookie in tab.page.context.cookies() if "review" in cookie["name"]] == [True]
    assert all_labels(store).select("label_id", "verdict", "note").rows() == [meant]
