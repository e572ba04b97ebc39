"""Sphinx configuration. `make docs` treats every warning as an error."""

project = "lvcnet"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3

# api.md lists the public members of each class, which leaves out internal methods and those
# inherited from scikit-learn, torch and Lightning.
autodoc_default_options = {"undoc-members": True}
autodoc_typehints = "none"  # the docstrings state the types
numpydoc_show_class_members = False
numpydoc_validation_checks = {
    "GL06",  # unknown section
    "GL08",  # missing docstring
    "PR01",  # undocumented parameter
    "PR02",  # unknown parameter
    "PR03",  # parameters out of order
    "PR10",  # no space before the colon, so the type is parsed as part of the name
}
# A Protocol has the placeholder signature (*args, **kwargs). Its methods are still validated.
# A recipe's parameters are documented in settings.md, which is generated from their declarations.
numpydoc_validation_exclude = {r"\.Teacher$", r"\.TunedSLPLVC$"}
