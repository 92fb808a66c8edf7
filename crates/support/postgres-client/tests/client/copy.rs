use alluvion_core::{Class, Error, Stop};
use alluvion_postgres_client::Client;
use alluvion_testing::postgres::Server;

use crate::support::{fails, request, value};

const ENDLESS: &str = "COPY (SELECT generate_series(1, 1e15::int8)) TO STDOUT";

/// Small rows and one that is larger than any buffer, in and out again.
pub fn round_trip(client: &mut Client) {
    let mut data: String = (0..200_000).map(|n| format!("{n}\trow {n}\n")).collect();
    data += &format!("200000\t{}\n", "x".repeat(5_000_000));
    client.batch("CREATE TEMP TABLE t (n int, s text)").unwrap();
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    let (start, rest) = data.as_bytes().split_at(100_000);
    start.chunks(7).chain([rest, &[]]).for_each(|piece| copy.write(piece).unwrap());
    assert_eq!(copy.finish().unwrap(), 200_001);
    let mut back = Vec::new();
    let rows = client.copy_out("COPY (SELECT * FROM t ORDER BY n) TO STDOUT", &mut |row| {
        back.extend_from_slice(row);
        Ok(())
    });
    assert_eq!(rows.unwrap(), 200_001);
    assert!(back == data.as_bytes());
}

#[test]
fn rows_come_back_as_they_went_in() {
    round_trip(&mut Server::shared().database().client());
}

#[test]
fn the_servers_error_ends_a_copy_out_and_ours_breaks_the_connection() {
    let mut client = Server::shared().database().client();
    let failing = "COPY (SELECT 1 / (50000 - n) FROM generate_series(1, 60000) n) TO STDOUT";
    fails(client.copy_out(failing, &mut |_| Ok(())), Class::System, "division by zero");
    fails(client.copy_out("SELECT 1", &mut |_| Ok(())), Class::System, "kind of COPY");
    assert!(!client.is_broken());
    assert_eq!(fails(client.copy_out(ENDLESS, &mut |_| Err(Error::data("ours"))), Class::Data, "").message, "ours");
    assert!(client.is_broken());
}

#[test]
fn the_servers_error_reaches_a_writer_that_never_ends() {
    let mut client = Server::shared().database().client();
    client.batch("CREATE TABLE t (n int PRIMARY KEY)").unwrap();
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    let rows = "1\n".repeat(50_000);
    let error = std::iter::repeat_with(|| copy.write(rows.as_bytes())).find(Result::is_err).unwrap();
    fails(error, Class::System, "duplicate key");
    fails(copy.finish(), Class::System, "duplicate key");
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    copy.write(b"x\n").unwrap();
    fails(copy.finish(), Class::System, "invalid input");
    fails(client.copy_in("COPY missing FROM STDIN").unwrap().finish(), Class::System, "does not exist");
    assert_eq!(value(&mut client, "SELECT count(*) FROM t"), "0");
    fails(client.batch("COPY t FROM STDIN"), Class::System, "as a query");
}

#[test]
fn a_flood_of_notices_does_not_block_a_copy_in() {
    let mut client = Server::shared().database().client();
    let setup = "CREATE TABLE t (s text);
        CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', NEW; RETURN NEW; END $$;
        CREATE TRIGGER tell BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()";
    client.batch(setup).unwrap();
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    copy.write(format!("{}\n", "x".repeat(1000)).repeat(5000).as_bytes()).unwrap();
    assert_eq!(copy.finish().unwrap(), 5000);
}

#[test]
fn dropping_a_copy_in_aborts_it() {
    let mut client = Server::shared().database().client();
    client.batch("CREATE TABLE t (n int)").unwrap();
    client.copy_in("COPY t FROM STDIN").unwrap().write("1\n".repeat(100_000).as_bytes()).unwrap();
    assert_eq!(value(&mut client, "SELECT count(*) FROM t"), "0");
}

#[test]
fn a_stop_ends_a_copy_that_never_waits() {
    let (database, stop) = (Server::shared().database(), Stop::default());
    database.sql("CREATE TABLE t (n int)");
    let [mut reader, mut writer] = [(); 2].map(|()| Client::connect(&database.config(), &stop).unwrap());
    let mut copy = writer.copy_in("COPY t FROM STDIN").unwrap();
    copy.write(b"1\n").unwrap();
    let read = reader.copy_out(ENDLESS, &mut |_| {
        request(&stop);
        Ok(())
    });
    fails(read, Class::Stopped, "");
    fails(copy.write(b"2\n"), Class::Stopped, "");
    drop(copy);
    for client in [&mut reader, &mut writer] {
        assert_eq!(value(client, "SELECT count(*) FROM t"), "0");
    }
}
