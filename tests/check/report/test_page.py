"""The page, as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from fleets import MACHINE, host, store
from records import record, result

from tilewright.check.report import charts, page
from tilewright.check.report.assessment import assess
from tilewright.check.results.record import Reading, Run, Site

MARKUP = '</title></svg><img src=x id="planted">$\\frac{$ &amp; {{7*7}}'
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
# The page runs no scripts, so it is framed by one that does. A frame's colour scheme is that of its element.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
const seen = {}, views = {desk: [1200, "light"], phone: [360, "dark"]};
for (const [name, [width, scheme]] of Object.entries(views)) {
  const frame = document.createElement("iframe");
  frame.style = `width: ${width}px; height: 700px; color-scheme: ${scheme}`;
  frame.src = "report.html";
  frame.onload = () => {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    const style = query => frame.contentWindow.getComputedStyle(page.querySelector(query));
    seen[name] = {
      text: page.body.innerText,
      headings: all("h1, h2, h3, h4").map(each => each.firstChild.textContent.trim()),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      foreign: all("script, img, iframe, #planted, [src], link:not([href^='data:'])").length,
      widths: all("figure svg").map(each => each.getBoundingClientRect().width),
      paper: style("body").backgroundColor,
      ink: style("figure text").fill,
    };
    document.title = JSON.stringify(seen);
  };
  document.body.append(frame);
}
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    site = Site("site.cfg", {"hw_vendor": "Acme", "notes": f"first\n{MARKUP}"}, ["hw_ncores says 64, not 128"])
    fleet = [host(f"n{number}", cores=4, runs=3, reportable=True, site=site) for number in range(6)]
    slow = host(MARKUP, 0.7, cores=4, runs=3, machine=MACHINE | {"memory": {"total_bytes": 704 << 30}})
    slow.machine["advice"] = ["Reseat the card."]
    slow.job_hosts = ["silent" * 30]
    (folder / "report.html").write_text(page.render(assess([store(folder, *fleet, slow)])))
    (folder / "probe.html").write_text(PROBE)
    command = [shutil.which("chromium") or "chromium", *FLAGS.split(), "--disable-component-update"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={folder / 'profile'}", "--allow-file-access-from-files", "--dump-dom"]
    dom = subprocess.run([*command, (folder / "probe.html").as_uri()], capture_output=True, text=True, check=True)
    return json.loads(html.unescape(re.search("<title>(.*)</title>", dom.stdout)[1]))


def test_the_verdict_comes_first_and_every_part_follows(seen):
    headings, text = seen["desk"]["headings"], seen["desk"]["text"]
    parts = ["Outliers", "Roofline, cpu", "Thread scaling", "Copy and kernel time", "burn-in: temperature", "System"]
    assert headings[:2] == ["Undecided", "Findings"]
    assert [heading for heading in headings if heading in parts] == parts
    for words in ("Reportable score", "Acme", "hw_ncores says 64", "704 GiB", "Reseat", "Rocky Linux", "silentsilent"):
        assert words in text


def test_names_and_notes_stay_text(seen):
    assert seen["desk"]["foreign"] == 0
    assert f"━ {MARKUP}" in seen["desk"]["text"]
    assert re.search(rf"first\s+{re.escape(MARKUP)}", seen["desk"]["text"])


def test_it_fits_a_phone_and_its_charts_follow_the_dark(seen):
    def lightness(colour):
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    desk, phone = seen["desk"], seen["phone"]
    assert desk["overflow"] == phone["overflow"] == 0
    assert 250 < min(phone["widths"]) <= max(phone["widths"]) < 360
    assert lightness(desk["paper"]) - lightness(desk["ink"]) > 120
    assert lightness(phone["ink"]) - lightness(phone["paper"]) > 120


def test_a_stencil_stands_on_the_roofline_by_its_operations(tmp_path):
    typed = {"dtype": "float32"}
    stencil = result("stencil", [5], "Gpoint/s", work=1, intensity=2, parameters=typed | {"operations": 8e9})
    limits = result("peak", [500], parameters=typed), result("bandwidth", [50], "GB/s")
    assessment = assess([store(tmp_path, record(stencil, *limits))])
    assert charts.place(assessment.groups[0].workloads[0]) == pytest.approx((2, 40))
    assert ">40%<" in page.render(assessment)


@pytest.mark.parametrize(
    "odd",
    [
        record(),
        record(result(figures=[]), complete=False, reportable=True),
        record(result(), machine={"cpu": {"error": "unread"}, "cuda": {"error": "unread"}, "counters": [1], "new": 3}),
        record(result("burn-in", unit="$\\frac{$", runs=[Run("wrong", readings=[Reading(0, 0)])])),
        record(result("scaling/1", threads=1), result("core/0", core=0), result("product", intensity=1)),
    ],
)
def test_an_odd_record_still_has_a_page(tmp_path, odd):
    assessment = assess([store(tmp_path, odd)])
    assert f"<h1>{assessment.verdict.name.capitalize()}</h1>" in page.render(assessment)
