"""All that knows IPython: magics, the card, the pump and the kernel's tools."""
