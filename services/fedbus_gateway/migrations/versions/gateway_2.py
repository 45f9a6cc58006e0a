"""Find one member's verdicts, and count a round's, without reading the rest."""

import sqlalchemy as sa
from alembic import op

revision = "gateway_2"
down_revision = "gateway_1"


def upgrade() -> None:
    op.create_index("entries_by_member", "entries", ["member", "job", "round"], unique=False)
    op.create_index("entries_by_type", "entries", ["type", "offset"], unique=False)
    op.create_table(
        "included",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("value", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("job", "round"),
    )
