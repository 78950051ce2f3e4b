//! Firefox's Marionette protocol: WebDriver's commands, each after its length, on a port that it picks.

use super::{PATIENCE, Process, Protocol};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

struct Firefox(BufReader<TcpStream>);

pub(super) fn start(path: &Path, home: &Path) -> (Box<dyn Protocol>, Process) {
    let profile = home.join("profile");
    std::fs::create_dir(&profile).unwrap();
    // With no name resolving, it cannot call home.
    let preferences = "user_pref('marionette.port', 0); user_pref('network.dns.disabled', true); \
        user_pref('network.proxy.type', 0);\n";
    std::fs::write(profile.join("user.js"), preferences).unwrap();
    let mut command = Command::new(path);
    command.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(&profile);
    let mut process = Process::start(command.env("MOZ_HEADLESS_WIDTH", "1440").env("MOZ_HEADLESS_HEIGHT", "900"), home);

    let started = Instant::now();
    let port = loop {
        let written = std::fs::read_to_string(profile.join("MarionetteActivePort")).unwrap_or_default();
        if let Ok(port) = written.trim().parse::<u16>() {
            break port;
        }
        assert!(started.elapsed() < PATIENCE && process.0.try_wait().unwrap().is_none(), "Firefox did not start");
        std::thread::sleep(Duration::from_millis(50));
    };
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut browser = Firefox(BufReader::new(stream));
    browser.receive();
    browser.call("WebDriver:NewSession", json!({}));
    browser.call("WebDriver:SetWindowRect", json!({ "width": 1440, "height": 900 }));
    (Box::new(browser), process)
}

impl Firefox {
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.0.read_until(b':', &mut length).expect("Firefox answers");
        assert_eq!(length.pop(), Some(b':'), "Firefox has exited");
        let length = String::from_utf8(length).unwrap().parse().unwrap();
        serde_json::from_reader(self.0.by_ref().take(length)).unwrap()
    }

    fn perform(&mut self, device: &str, actions: Value) {
        self.call(
            "WebDriver:PerformActions",
            json!({ "actions": [{ "type": device, "id": device, "actions": actions }] }),
        );
    }
}

impl Protocol for Firefox {
    fn call(&mut self, command: &str, parameters: Value) -> Value {
        let request = json!([0, 1, command, parameters]).to_string();
        self.0.get_mut().write_all(format!("{}:{request}", request.len()).as_bytes()).unwrap();
        let mut reply = self.receive();
        assert!(reply[2].is_null(), "{request}: {reply}");
        reply[3].take()
    }

    fn open(&mut self, url: &str) {
        self.call("WebDriver:Navigate", json!({ "url": url }));
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        self.call("WebDriver:ExecuteScript", json!({ "script": format!("return {expression}"), "args": [] }))["value"]
            .take()
    }

    fn press(&mut self, key: &str) {
        let key = match key {
            "Enter" => "\u{e007}",
            "Escape" => "\u{e00c}",
            "ArrowDown" => "\u{e015}",
            character => character,
        };
        self.perform("key", json!([{ "type": "keyDown", "value": key }, { "type": "keyUp", "value": key }]));
    }

    fn click(&mut self, x: i64, y: i64) {
        let (down, up) = (json!({ "type": "pointerDown", "button": 0 }), json!({ "type": "pointerUp", "button": 0 }));
        self.perform("pointer", json!([{ "type": "pointerMove", "x": x, "y": y }, down, up]));
    }
}
