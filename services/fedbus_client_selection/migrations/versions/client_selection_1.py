"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "client_selection_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "memories",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
    op.create_table(
        "participants",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("presence", sa.String(length=32), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("admissions", sa.Integer(), nullable=False),
        sa.Column("n_samples", sa.BigInteger(), nullable=True),
        sa.Column("tracking", sa.Text(), nullable=True),
        sa.Column("projection", sa.Double(), nullable=False),
        sa.Column("loss", sa.Double(), nullable=False),
        sa.Column("probed_at", sa.Integer(), nullable=False),
        sa.Column("picked_at", sa.Integer(), nullable=False),
        sa.Column("streak", sa.Integer(), nullable=False),
        sa.Column("picks", sa.Integer(), nullable=False),
        sa.Column("merit", sa.Double(), nullable=False),
        sa.Column("valuations", sa.Integer(), nullable=False),
        sa.Column("reputation", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("job", "member"),
    )
    op.create_table(
        "progress",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("stage", sa.String(length=32), nullable=False),
        sa.Column("in_round", sa.Boolean(), nullable=False),
        sa.Column("opened", sa.Integer(), nullable=False),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("just_counted", sa.Boolean(), nullable=False),
        sa.Column("probed", sa.Boolean(), nullable=False),
        sa.Column("reference_loss", sa.Double(), nullable=True),
        sa.Column("sequel", sa.String(), nullable=True),
        sa.Column("sequel_roster", sa.JSON(), nullable=False),
        sa.Column("transcript", sa.String(), nullable=True),
        sa.Column("threshold", sa.Integer(), nullable=False),
        sa.Column("trained", sa.Integer(), nullable=False),
        sa.Column("assessed", sa.Integer(), nullable=False),
        sa.Column("valued", sa.Integer(), nullable=False),
        sa.Column("waits_for", sa.String(), nullable=True),
        sa.Column("model", sa.String(), nullable=True),
        sa.Column("direction", sa.String(), nullable=True),
        sa.Column("weights", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
