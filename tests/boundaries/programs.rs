//! Real programs that need what a sandbox without namespaces easily lacks: `/tmp`, ports, a proxy, a readable home.

use crate::fixtures::*;
use crate::harness::*;

fn listing(registry: &Registry<'_>) -> String {
    format!("{SHELL}hosts = [{:?}]\n", registry.host())
}

#[test]
fn cargo_makes_a_project_and_installs_through_a_list_of_hosts() {
    let rust = Rust::install();
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_crate();
        let session = open_with(world, &listing(&registry), &rust.env());
        quietly(&session, "cargo new -q app && echo \"greet = '1'\" >> app/Cargo.toml");
        assert_eq!(world.sh("git -C app branch --show-current"), "main\n");
        world.write("app/src/main.rs", "fn main() { println!(\"{}\", greet::TEXT) }");
        assert_eq!(quietly(&session, "cargo install -q --debug --path app && app"), "hello\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn pip_installs_through_a_list_of_hosts_into_an_environment_in_tmp() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_wheel();
        let venv = format!("/tmp/{}.venv", world.name());
        let install = format!("python3 -m venv {venv} && {venv}/bin/pip install -q greet && {venv}/bin/greet");
        assert_eq!(quietly(&world.open(&listing(&registry)), &install), "hello\n");
        assert!(!world.exists(venv));
    });
}

const SERVER: &str = "require('http').createServer((_, response) => response.end('served'))
    .listen(0, function () { require('fs').writeFileSync('port', `${this.address().port}`) })";

const WEB_TEST: &str = "const { test } = require('node:test'), assert = require('assert'), http = require('http')
    const page = async port => (await fetch(`http://localhost:${port}/`)).text()
    test('the running server', async () => assert.equal(await page(require('fs').readFileSync('port')), 'served'))
    test('a server of its own', async () => {
        const server = http.createServer((_, response) => response.end('own'))
        await new Promise(listening => server.listen(0, 'localhost', listening))
        assert.equal(await page(server.address().port), 'own')
        server.close().closeAllConnections()
    })";

#[test]
#[ignore = "make e2e"]
fn npm_installs_through_a_list_of_hosts_and_a_web_projects_tests_reach_its_server() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_npm();
        let scripts = r#"{"start": "node server.js", "test": "greet && node --test-reporter=tap web.js"}"#;
        world.write("package.json", format!(r#"{{"scripts": {scripts}, "dependencies": {{"greet": "1"}}}}"#));
        world.write("server.js", SERVER);
        world.write("web.js", WEB_TEST);
        world.write(".env", "KEY=hunter2\n");
        let session = world.open(&listing(&registry));
        quietly(&session, "npm install");
        session.call("bash", serde_json::json!({ "command": "npm start", "background": true }));
        eventually("the server listens", || world.exists("port") && !world.read("port").is_empty());
        let said = quietly(&session, "npm test");
        for expected in ["hello\n", "# pass 2\n", "# fail 0\n"] {
            assert_has(&said, expected);
        }
    });
}

#[test]
#[ignore = "make e2e"]
fn python_has_pools_shared_memory_and_terminals() {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        world.write(
            "pools.py",
            "import multiprocessing.shared_memory, os, pty\n\
             if __name__ == '__main__':\n\
             \x20   for method in 'fork', 'spawn', 'forkserver':\n\
             \x20       with multiprocessing.get_context(method).Pool(2) as pool:\n\
             \x20           print(pool.map(abs, [-1, -2]), flush=True)\n\
             \x20   multiprocessing.shared_memory.SharedMemory(create=True, size=8).unlink()\n\
             \x20   pty.spawn(['sh', '-c', 'test -t 0 && printf terminal > /dev/tty'])\n",
        );
        assert_eq!(quietly(&world.open(SHELL), "python3 pools.py"), "[1, 2]\n[1, 2]\n[1, 2]\nterminal");
    });
}

#[test]
#[ignore = "make e2e"]
fn java_makes_a_temporary_file_and_maven_reads_the_users_settings() {
    on_both_tiers(|world| {
        let registry = Registry::start(world);
        registry.publish_pom();
        world.write(
            "Temporary.java",
            "import java.nio.file.*;
             class Temporary {
                 public static void main(String[] none) throws Exception {
                     Path file = Files.writeString(java.io.File.createTempFile(\"palier\", null).toPath(), \"written\");
                     System.out.println(Files.readString(file) + \" \" + Files.deleteIfExists(Files.createTempDirectory(null)));
                 }
             }",
        );
        let parent = "<parent><groupId>test</groupId><artifactId>greet</artifactId><version>1</version></parent>";
        let pom = format!("<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>app</artifactId></project>");
        world.write("pom.xml", pom);
        let session = world.open(&listing(&registry));
        assert_eq!(session.run("java Temporary.java"), "written true\n");
        assert_has(&session.run("mvn -B validate"), "Downloaded from own");
    });
}

#[test]
#[ignore = "make e2e"]
fn bun_finds_a_project_whose_parents_it_may_not_read() {
    let bun = tools().join("toolchains/bun/node_modules/.bin").canonicalize().unwrap();
    on_both_tiers(|world| {
        world.write("package.json", r#"{"scripts": {"start": "bun main.ts"}}"#);
        world.write("main.ts", "import { text } from './text'; console.log(text)");
        world.write("text.ts", "export const text: string = 'hello'");
        let env = [("PATH", format!("{}:{}", bun.display(), world.env["PATH"]))];
        assert_eq!(quietly(&open_with(world, SHELL, &env), "bun run --silent start"), "hello\n");
    });
}
