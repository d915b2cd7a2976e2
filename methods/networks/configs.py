"""The networks' configs. This module imports no torch."""

from pydantic import Field

from clwfbench.methods.settings import Settings


class SizeConfig(Settings):
    """Of the compact network, and of users' networks."""

    width: int = Field(32, ge=4, le=512, description="Hidden channels of the network (not of paper)")
    blocks: int = Field(4, ge=1, le=32, description="Residual blocks of the network (not of paper)")


class CsdiTransformerConfig(Settings):
    """CSDI's Transformer has its published sizes, and so no setting."""
