//! Whatever we accept, a gateway carries.
