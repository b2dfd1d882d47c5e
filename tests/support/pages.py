"""Reads a preview page back: its elements, and the media inside them."""

import base64
import io
from html.parser import HTMLParser

import av
import numpy as np
from PIL import Image

HOSTILE = "<img src=x onerror=\"document.title='ran'\">'&amp;"
HOSTILE_TEXT = "</p></script><script>document.title='ran'</script><link rel=stylesheet href=x.css>"


class Element:
    def __init__(self, name, attributes):
        self.name, self.attributes, self.content = name, attributes, []

    def __getitem__(self, attribute):
        return self.attributes[attribute]

    @property
    def text(self):
        return "".join(part if isinstance(part, str) else part.text for part in self.content).replace("\xa0", " ")

    def walk(self):
        for part in self.content:
            if isinstance(part, Element):
                yield part
                yield from part.walk()

    def all(self, selector):
        """The elements within that match "name" or ".class"."""
        return [
            e for e in self.walk() if selector in (e.name, *(f".{c}" for c in e.attributes.get("class", "").split()))
        ]

    def one(self, selector):
        (found,) = self.all(selector)
        return found

    def track(self, key):
        (found,) = [track for track in self.all(".track") if track.all("code")[0].text == key]
        return found

    @property
    def file(self):
        return io.BytesIO(base64.b64decode(self["src"].partition(",")[2]))

    @property
    def pixels(self):
        return np.asarray(Image.open(self.file).convert("RGB"), int).transpose(2, 0, 1)

    def frames(self, size):
        with av.open(self.file) as container:
            pictures = [
                frame.to_image().resize((size, size), Image.Resampling.BOX) for frame in container.decode(video=0)
            ]
        return np.array(pictures, int).transpose(0, 3, 1, 2)

    def sound(self):
        """The samples from time 0 on, or None."""
        with av.open(self.file) as container:
            if container.streams.audio:
                return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
        return None


class _Parser(HTMLParser):
    def handle_starttag(self, name, attributes):
        self.open[-1].content.append(element := Element(name, dict(attributes)))
        if name not in ("img", "meta", "link", "input"):
            self.open.append(element)

    def handle_endtag(self, name):
        assert self.open.pop().name == name

    def handle_data(self, data):
        self.open[-1].content.append(data)


def parse(html):
    parser = _Parser()
    parser.open = [Element("", {})]
    parser.feed(html)
    (root,) = parser.open
    return root


def likeness(heard, expected):
    """The correlation of two sounds at no lag. For speech, a shift of a millisecond ruins it."""
    return np.corrcoef(heard[: len(expected)], expected)[0, 1]
