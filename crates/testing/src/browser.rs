//! Headless Chromium, driven by WebDriver. It can reach nothing but loopback.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::process::{Process, installed};
use crate::web;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Process,
    session: String,
}

impl Browser {
    pub fn start() -> Self {
        let mut driver = Process::new();
        let (port, program) = (driver.port, installed("chromium", "chromedriver").display().to_string());
        driver.start(&[program, format!("--port={port}")], || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let profile = format!("--user-data-dir={}", driver.folder.join("profile").display());
        let mut flags = vec![
            "--headless",
            "--window-size=1280,1000",
            "--lang=en-US",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // The browser then ends with its driver.
            "--remote-debugging-pipe",
            &profile,
        ];
        // Chromium has no sandbox for root.
        flags.extend((driver.folder.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { driver, session: String::new() };
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        let target = format!("/session{}{command}", self.session);
        let (status, answer) = web::ask(self.driver.port, "POST", &target, &[], &body.to_string());
        assert_eq!(status, 200, "{command} {body}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// As a reader sees it; empty if nothing matches.
    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
        text.as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    fn find(&self, selector: &str) -> Value {
        self.send("/element", json!({"using": "css selector", "value": selector}))
    }

    /// Two clicks in one place, so many milliseconds apart.
    pub fn double_click(&self, selector: &str, pause: u64) {
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let aim = json!({"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0});
        let actions = json!([aim, down, up, {"type": "pause", "duration": pause}, down, up]);
        self.send("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let found = self.find(selector);
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.send(&format!("/element/{id}/click"), json!({}));
    }

    /// Into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.send("/actions", json!({"actions": [keyboard]}));
    }

    /// The errors since this was last called: of scripts, of requests, and of the page's policy.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.send("/se/log", json!({"type": "browser"}));
        let severe = entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.send("/goog/cdp/execute", json!({"cmd": command, "params": params}))
    }

    /// In CSS pixels.
    pub fn set_size(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// `scheme` is `light` or `dark`.
    pub fn save_picture(&self, scheme: &str, path: &Path) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let size = |side: &str| self.evaluate(&format!("document.body.scroll{side}"));
        let clip = json!({"x": 0, "y": 0, "width": size("Width"), "height": size("Height"), "scale": 1});
        let picture = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        std::fs::write(path, STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}
