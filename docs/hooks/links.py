"""Makes the pages' links work in the site as they do in the repository.

README.md becomes a page, and the source files that pages link to are published with them. MkDocs
then checks every link, anchor and image.
"""

import html
import logging
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

log = logging.getLogger("mkdocs.hooks.links")

README = "overview.md"
# Code comes first, so that what looks like a link inside it is left alone.
TOKEN = re.compile(
    r"(?P<fence>^```.*?^```)|(?P<code>`[^`]+`)"
    r"|\]\((?P<path>[^):#/][^):#]*)(?P<anchor>#[^)]*)?\)|(?P<html><(?:img|a) )",
    re.MULTILINE | re.DOTALL,
)


def slugify(heading, separator):
    """A heading's anchor, as Git hosts make it."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", separator)


def on_config(config):
    config.mdx_configs.setdefault("toc", {})["slugify"] = slugify


def on_files(files, config):
    readme = Path(config.docs_dir).parent / "README.md"
    files.append(File.generated(config, README, content=readme.read_text()))


def publish(source, files, config):
    """Adds a file or a folder of the repository to the site, and returns its place there."""
    name = source.relative_to(Path(config.docs_dir).parent).as_posix()
    # With .txt a browser shows the file instead of saving it.
    uri = f"source/{name}/index.html" if source.is_dir() else f"source/{name}.txt"
    if files.get_file_from_path(uri):
        return uri
    if source.is_dir():
        content = f"<!DOCTYPE html><title>{html.escape(name)}</title><ul>"
        for child in sorted(source.iterdir()):
            if not child.name.startswith((".", "__pycache__")):
                link = os.path.relpath(publish(child, files, config), os.path.dirname(uri))
                content += f'<li><a href="{html.escape(link)}">{html.escape(child.name)}</a>'
    else:
        content = source.read_bytes()
    files.append(File.generated(config, uri, content=content))
    return uri


def on_page_markdown(markdown, page, config, files):
    docs = Path(config.docs_dir)
    root, uri = docs.parent, page.file.src_uri
    origin = root / "README.md" if uri == README else docs / uri

    def rewrite(match):
        if match["html"]:
            log.warning(f"{origin.name}: HTML links are not checked; write Markdown")
        if match["code"]:
            # Git hosts need a bar escaped in a table's code, and MkDocs would show the backslash.
            return match[0].replace(r"\|", "|")
        if not match["path"]:
            return match[0]
        target = Path(os.path.normpath(origin.parent / match["path"]))
        if not (target.exists() and root in target.parents):
            log.warning(f"{origin.name}: there is no '{match['path']}' in the repository")
            return "]()"
        if target == root / "README.md":
            place = README
        elif docs in target.parents and files.get_file_from_path(str(target.relative_to(docs))):
            place = target.relative_to(docs)
        else:
            place = publish(target, files, config)
        if match["anchor"] and target.suffix != ".md":
            log.warning(f"{origin.name}: '{match['path']}' has no anchor '{match['anchor']}'")
        return f"]({os.path.relpath(place, os.path.dirname(uri) or '.')}{match['anchor'] or ''})"

    return TOKEN.sub(rewrite, markdown)
