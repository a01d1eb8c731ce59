import sys

from manual import reference, site

generated = reference.generate()
for path, text in generated.pages.items():
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
site.collect_pages()
sys.exit("\n".join(generated.problems) or None)
