"""Why a case changed: profiles of its call, and what differs between two."""
