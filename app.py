"""The app's entry: `streamlit run app.py`."""

from fwcore.ui.shell import navigation

navigation().run()
