//! Headless Chromium, driven over WebDriver as a person would drive it.

use std::{net::SocketAddr, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Client, World, eventually, text, tool::Tool};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Client,
    session: String,
    site: String,
    // The browser is on a pipe from the driver, and so ends with it.
    _process: Tool,
    _folder: TempDir,
}

impl Browser {
    pub async fn of(world: &World) -> Self {
        let folder = TempDir::new().unwrap();
        let process = Tool::spawn(Command::new("chromedriver").arg("--port=0").env("TMPDIR", folder.path()));
        let port = || process.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok();
        eventually("chromedriver listens", async || port().is_some()).await;
        let driver = Client::plain(SocketAddr::from(([127, 0, 0, 1], port().unwrap())));

        let mut flags =
            vec!["--headless", "--remote-debugging-pipe", "--window-size=1280,900", "--disable-dev-shm-usage"];
        flags.extend(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]);
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*");
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let started = driver.post("/session").json(&json!({ "capabilities": { "alwaysMatch": wanted } })).send().await;
        let session = format!("/session/{}", text(&started.expect(200).json()["value"]["sessionId"]));
        Self {
            driver,
            session,
            site: format!("http://{}", world.server.admin.address),
            _process: process,
            _folder: folder,
        }
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        self.driver.post(&format!("{}{path}", self.session)).json(&body).send().await.expect(200).json()["value"].take()
    }

    pub async fn open(&self, path: &str) {
        self.command("/url", json!({ "url": format!("{}{path}", self.site) })).await;
    }

    /// The driver's own script, which the page's policy does not bind.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Types wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.command(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes.collect::<Value>() }] }),
        )
        .await;
    }

    /// Tabs on until the control with this text or name has the focus.
    pub async fn tab_to(&self, name: &str) {
        for _ in 0..100 {
            self.press(TAB).await;
            let focused = self.evaluate("[document.activeElement.innerText, document.activeElement.name]").await;
            if focused[0] == name || focused[1] == name {
                return;
            }
        }
        panic!("the keyboard does not reach {name:?} in\n{}", self.text().await);
    }

    /// Clicks the first link or button with this text.
    pub async fn click(&self, label: &str) {
        let path = format!("(//a|//button)[normalize-space()='{label}']");
        let element = self.command("/element", json!({ "using": "xpath", "value": path })).await;
        let id = element.as_object().unwrap().values().next().unwrap();
        self.command(&format!("/element/{}/click", text(id)), json!({})).await;
    }

    pub async fn text(&self) -> String {
        text(&self.evaluate("document.body?.innerText ?? ''").await).into()
    }

    pub async fn sees(&self, wanted: &str) {
        let is_loaded = async || self.evaluate("document.readyState").await == "complete";
        eventually(&format!("the page says {wanted:?}"), async || {
            self.text().await.contains(wanted) && is_loaded().await
        })
        .await;
    }

    pub async fn sign_in(&self, token: &str) {
        self.sees("Sign in").await;
        eventually("the field has the focus", async || self.evaluate("document.activeElement.name").await == "token")
            .await;
        self.press(&format!("{token}{ENTER}")).await;
        self.sees("Sign out").await;
    }

    /// What the browser has complained of, such as a breach of the page's policy or a file that is missing.
    pub async fn complaints(&self) -> Value {
        self.command("/se/log", json!({ "type": "browser" })).await
    }

    pub async fn prefer(&self, scheme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.command("/goog/cdp/execute", json!({ "cmd": "Emulation.setEmulatedMedia", "params": features })).await;
    }
}
