//! Who is blamed for a failed delivery, and what is kept of it.

mod stand_in;
