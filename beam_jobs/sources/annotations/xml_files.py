"""XML label files, read without regard to namespaces or the case of tags."""

from xml.etree.ElementTree import Element, ParseError, XMLParser, fromstring

from shardline.beam_jobs.sources.interface import LabelError


def parse(text: str) -> Element:
    if "<!ENTITY" in text:
        raise LabelError("it declares XML entities, which are refused. Remove the DOCTYPE.")
    try:
        root = fromstring(text.strip(), XMLParser(encoding="utf-8"))
    except (ParseError, UnicodeError) as error:
        raise LabelError(f"not well-formed XML ({error}). Fix or remove it.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def text_of(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()
