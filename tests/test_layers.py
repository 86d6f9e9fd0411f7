import runpy

from support import ROOT

violations = runpy.run_path(ROOT / "tools" / "layers.py")["violations"]


def test_an_upward_include_is_caught(tmp_path):
    for folder, included in [("base", "cli/command.h"), ("cli", "base/error.h")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.c").write_text(f'#include "{included}"\n')
    assert violations(tmp_path) == [
        "src/base/a.c: includes cli/command.h, which is in a higher layer"
    ]
