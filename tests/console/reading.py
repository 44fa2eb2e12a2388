"""What the pages of actions, runs and content say, as values to compare."""

import csv
import html
import io
import re

from console.visiting import words


def link(response, label):
    found = re.search(f'href="([^"]*)"(?: aria-current="page")?>{label}</a>', response.text)
    return found and html.unescape(found[1])


def pages(visitor, path, onward, **query):
    found = [visitor.get(path, params=query or None)]
    while address := link(found[-1], onward):
        found.append(visitor.get(found[-1].url.join(address)))
    assert [page.status_code for page in found] == [200] * len(found), words(found[-1])
    return found


def action_ids(*responses):
    return [int(id) for page in responses for id in re.findall(r'/actions/(\d+)"><bdi', page.text)]


def total(response, noun):
    found = re.search(rf"<h2>([\d,]+) {noun}", response.text)
    return int(found[1].replace(",", "")) if found else 0


def tally(response, name):
    """The Actions page's totals by decision or by state."""
    (line,) = re.findall(rf">{name.capitalize()}</span>(.*?)</p>", response.text, re.S) or [""]
    found = re.findall(rf'[?;]{name}=(\w+)[^"]*">[^<]*<b>([\d,]+)', line)
    return {word: int(count.replace(",", "")) for word, count in found}


def csv_rows(visitor, **query):
    reply = visitor.get("/actions.csv", params=query)
    assert reply.status_code == 200 and reply.text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(reply.text[1:])))


def lanes(*responses):
    """Each run in the picture of some content: its id, whether it took it in, and its writes."""
    return [
        (html.unescape(run), "way-in" in body, list(map(int, re.findall(r">#(\d+)<", body))))
        for page in responses
        for run, body in re.findall(r'data-run="(.*?)">(.*?)(?=data-run|"rest)', page.text, re.S)
    ]


def content_totals(response):
    pattern = (
        r"came in (\S+)(?: times)? and reached (\S+) runs?\. (\S+) actions? followed, with (\S+)"
    )
    text = words(response).replace("came in once", "came in 1").replace("in twice", "in 2")
    numbers = [int(each.replace(",", "")) for each in re.search(pattern, text).groups()]
    return dict(zip(("origins", "runs", "actions", "writes"), numbers, strict=True))
