//! Looking behind the server's back, at whichever database it has, and adding nodes that share it.

use std::{
    any::Any,
    fs, io,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;

use super::{Client, DEADLINE, Identity, ROOM, Request, Server, World, postgres};

/// One more server on a world's database.
pub struct Node {
    pub server: Server,
    pub address: std::net::SocketAddr,
}

impl World {
    pub fn postgres_url(&self) -> Option<&str> {
        self.config.get("database")?.as_str()
    }

    /// For a test of what only SQLite has.
    pub fn use_sqlite(&mut self) {
        self.config.remove("database");
    }

    pub fn use_postgres(&mut self, server: &postgres::Postgres) {
        self.set("database", postgres::new_database(&server.url()));
    }

    /// Runs a statement, and gives the text in its first column, if it has one.
    pub fn sql(&self, statement: &str) -> String {
        if let Some(url) = self.postgres_url() {
            return postgres::sql(url, statement);
        }
        match self.sqlite().query_row(statement, [], |row| row.get(0)) {
            Err(rusqlite::Error::QueryReturnedNoRows) => String::new(),
            found => found.unwrap(),
        }
    }

    pub fn rows(&self, table: &str) -> u64 {
        self.sql(&format!("SELECT CAST(COUNT(*) AS TEXT) FROM {table}")).parse().unwrap()
    }

    /// The SQL that reads a column of bytes as text.
    pub fn as_text(&self, column: &str) -> String {
        if self.postgres_url().is_some() {
            format!("encode({column}, 'escape')")
        } else {
            format!("CAST({column} AS TEXT)")
        }
    }

    /// How many rows have `text` anywhere in a column of bytes.
    pub fn rows_with(&self, table: &str, column: &str, text: &str) -> u64 {
        self.rows(&match self.postgres_url() {
            Some(_) => format!("{table} WHERE position(convert_to('{text}', 'UTF8') IN {column}) > 0"),
            None => format!("{table} WHERE instr({column}, CAST('{text}' AS BLOB)) > 0"),
        })
    }

    /// A column of bytes in the one row of `rest`, such as `records WHERE id = 1`.
    pub fn bytes(&self, column: &str, rest: &str) -> Vec<u8> {
        let as_hex =
            if self.postgres_url().is_some() { format!("encode({column}, 'hex')") } else { format!("hex({column})") };
        hex::decode(self.sql(&format!("SELECT {as_hex} FROM {rest}"))).unwrap()
    }

    pub fn replace_in(&self, table: &str, column: &str, old: &str, new: &str) {
        let text = format!("replace({}, '{old}', '{new}')", self.as_text(column));
        let bytes = if self.postgres_url().is_some() {
            format!("decode({text}, 'escape')")
        } else {
            format!("CAST({text} AS BLOB)")
        };
        self.sql(&format!("UPDATE {table} SET {column} = {bytes}"));
    }

    /// Whether a body is still to be found. SQLite's whole file is searched, so stop the server first.
    pub fn still_holds(&self, body: &str) -> bool {
        match self.postgres_url() {
            Some(_) => self.rows(&format!("bodies WHERE {} LIKE '%{body}%'", self.as_text("bytes"))) > 0,
            None => String::from_utf8_lossy(&fs::read(self.database_path()).unwrap()).contains(body),
        }
    }

    /// Keeps every writer out until the result is dropped.
    pub fn lock_database(&self) -> Box<dyn Any> {
        let Some(url) = self.postgres_url() else {
            let connection = self.sqlite();
            connection.execute_batch("BEGIN IMMEDIATE").unwrap();
            return Box::new(connection);
        };
        let mut psql = postgres::psql(url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, output) = (psql.stdin.take().unwrap(), psql.stdout.take().unwrap());
        std::thread::spawn(move || psql.wait());
        writeln!(input, "SELECT pg_advisory_lock({}, 0);", i32::from_be_bytes(*b"MSGR")).unwrap();
        BufReader::new(output).read_line(&mut String::new()).unwrap();
        Box::new(input)
    }

    fn sqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.database_path()).unwrap();
        connection.busy_timeout(DEADLINE).unwrap();
        connection
    }

    /// With the configuration as it now stands. Not yet started.
    pub fn node(&self, name: &str) -> Node {
        let (address, admin) = (self.loopback.next_address(), self.loopback.next_address());
        let (mut config, file) = (self.config.clone(), self.folder().join(format!("{name}.toml")));
        config.extend(
            toml::toml! { listen = (address.to_string()) state-dir = name [admin] listen = (admin.to_string()) },
        );
        if let Some(streams) = config.get_mut("streams") {
            streams["listen"] = self.loopback.next_address().to_string().into();
        }
        fs::write(&file, config.to_string()).unwrap();
        Node { server: Server::new(&file, admin), address }
    }
}

impl Node {
    pub fn client(&self, world: &World, identity: &Identity) -> Client {
        Client::mutual(self.address, identity, &world.server_pins)
    }

    pub fn publish_request(&self, world: &World) -> Request {
        self.client(world, world.publisher_identity(ROOM)).post("/publish").header("X-Road-Client", ROOM)
    }
}

/// All that an archive holds, for a search to go through.
pub fn archive_text(file: &Path) -> String {
    with_base64_decoded(&io::read_to_string(GzDecoder::new(fs::File::open(file).unwrap())).unwrap())
}

/// JSON, followed by what its strings in base64 hold.
pub fn with_base64_decoded(json: &str) -> String {
    let decoded = json.split('"').filter_map(|word| STANDARD.decode(word).ok());
    decoded.fold(json.to_owned(), |all, bytes| all + &String::from_utf8_lossy(&bytes))
}
