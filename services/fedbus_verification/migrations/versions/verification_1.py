"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "verification_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "histories",
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("admission", sa.Integer(), nullable=False),
        sa.Column("features", sa.String(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("member", "admission", "features"),
    )
