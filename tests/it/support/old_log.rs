//! Upgrading a long log of schema 3, and killing the server on the way.

use std::{fs, io};

use super::{World, eventually, tool::source};

impl World {
    /// Not yet started, on the released SQLite database and its archives, with this many more records.
    pub fn with_old_log(records: u64) -> Self {
        let mut world = Self::new();
        world.use_sqlite();
        let released = source("tests/it/released/schema-3");
        let archives = world.state_dir().join("archive");
        fs::create_dir_all(&archives).unwrap();
        for archive in released.join("archive").read_dir().unwrap().map(Result::unwrap) {
            fs::copy(archive.path(), archives.join(archive.file_name())).unwrap();
        }
        let mut database = flate2::read::GzDecoder::new(fs::File::open(released.join("messageroom.db.gz")).unwrap());
        io::copy(&mut database, &mut fs::File::create(world.database_path()).unwrap()).unwrap();

        world.sql(&format!(
            r#"WITH RECURSIVE
                 model AS (SELECT * FROM records WHERE erasable IS NOT NULL AND published IS NULL ORDER BY n DESC LIMIT 1),
                 numbers(n, count) AS (
                     SELECT MAX(n) + 1, 1 FROM records UNION ALL SELECT n + 1, count + 1 FROM numbers WHERE count < {records})
               INSERT INTO records (node, n, at, channel, first, last, bytes, erasable)
               SELECT node, numbers.n, at, channel, first, last,
                      CAST(replace(CAST(bytes AS TEXT), '"n":' || model.n || ',', '"n":' || numbers.n || ',') AS BLOB), erasable
               FROM model, numbers"#
        ));
        world
    }

    /// Starts the server, and kills it once it has logged `words`. Gives what it had logged.
    pub async fn start_and_kill_at(&mut self, words: &str) -> String {
        let before = self.server.stderr().len();
        self.write_config();
        self.server.spawn();
        eventually(words, async || self.server.stderr()[before..].contains(words)).await;
        self.server.kill().await;
        self.server.stderr()[before..].to_owned()
    }
}
