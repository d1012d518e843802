"""Parsing a site file's YAML. No message quotes a value, since it may hold a password."""

import os
import re
from pathlib import Path

import yaml

from ..errors import UserError

MAX_FILE_BYTES = 1 << 20
MERGE_KEY = "<<"
# ${NAME}, ${NAME:-default}, or a $NAME that stands apart from any other word.
VARIABLE = re.compile(
    r"\$\{(?P<name>\w+)(?::-(?P<default>[^{}]*))?\}|(?P<malformed>\$\{)|(?<![\w$])\$(?P<bare>[A-Za-z_]\w*)(?![\w$])"
)


def read_site_file(path: Path) -> object:
    """Return the document with every scalar as a string, and with environment variables and merge keys expanded."""
    try:
        with path.open("rb") as file:
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise UserError(f"{path}: the limit for a site file is {MAX_FILE_BYTES:,} bytes")
        return yaml.load(content, _SiteLoader)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, and `problem` may quote a token of it.
        problem = re.sub(r"'(?!<)[^']{3,}'", "'...'", error.problem or "not valid YAML")
        if "'\\t'" in problem:
            problem += "; indent with spaces, not tabs"
        elif problem.startswith("mapping values"):
            problem += "; check the indentation, and that a plain space follows each colon, here and in the line above"
        raise UserError(f"{path}:{error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}") from None
    except yaml.reader.ReaderError:
        raise UserError(f"{path}: not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply") from None


class _SiteLoader(yaml.BaseLoader):
    """Leaves every scalar as a string, so that a camera may be named `no` or `007`."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._merged_nodes: set[yaml.Node] = set()

    def construct_document(self, node: yaml.Node) -> object:
        """Return the document without the top-level blocks that exist only to be merged, such as `defaults: &base`."""
        document = super().construct_document(node)
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if value in self._merged_nodes and key.value not in ("cameras", "webhook_headers"):
                document.pop(key.value, None)
        return document

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """Apply the merge key. Reject a repeated key, with which PyYAML would silently drop a camera."""
        mapping = super().construct_mapping(node, deep)
        keys = set()
        for key, value in node.value:
            if key.value in keys:
                raise yaml.MarkedYAMLError(problem="this name or setting is given twice", problem_mark=key.start_mark)
            keys.add(key.value)
            if key.value != MERGE_KEY:
                continue
            del mapping[MERGE_KEY]
            for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(base, yaml.MappingNode):
                    raise yaml.MarkedYAMLError(
                        problem="<< needs a mapping, as in <<: *base", problem_mark=key.start_mark
                    )
                self._merged_nodes.add(base)
                mapping = self.construct_object(base) | mapping
        return mapping

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        def expand_variable(match: re.Match[str]) -> str:
            if value := os.environ.get(match["name"] or match["bare"] or ""):
                return value
            if match["default"] is not None:
                return match["default"]
            if match["name"]:
                problem = f"the environment variable {match['name']} is not set"
            elif match["malformed"]:
                problem = "expected ${NAME} or ${NAME:-default}"
            elif match["bare"].isupper():  # the name is not quoted, as it may be a password
                problem = "the environment variable after $ is not set; in a URL, write a literal $ as %24"
            else:
                return match[0]
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

        text = VARIABLE.sub(expand_variable, str(super().construct_scalar(node)))
        return f"0{text}" if re.fullmatch(r"\.\d+", text) else text  # msgspec parses numbers in JSON's syntax
