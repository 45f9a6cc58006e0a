"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "audit_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "head",
        sa.Column("log", sa.String(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("log"),
    )
    op.create_table(
        "streams",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
